package learn

import (
	"math"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// biasRate is in units of a weight's step times the length of the input, at an amplitude of 1. It was fitted on
// MobileNetV3 at 3 dB and at 30 dB.
const biasRate = 0.06

// bias is a layer's bias, with one value for each output channel. It follows every change of the weight so as to keep
// the mean of the output. Otherwise each of a channel's weights would chase that mean, and together overshoot it.
type bias struct {
	value *ir.Value
	adam  adam
	// input holds the parameters of the layer's input, if the bias is stored in steps that depend on them.
	input *quant.Params

	// means holds the mean of what each weight multiplies, and drift what those means add to each output.
	means, drift []float32
	// norms holds the usual length of the vector that each output's weights multiply.
	norms []float32
}

// moments sum the values in each channel of a layer's input, and their squares.
type moments struct {
	sums, squares []float64
	count         int
}

func (m *moments) add(x *tensor.Tensor, layout opinfo.Layout) {
	values := x.Floats()
	if len(values) == 0 || !isUsable(values) {
		return
	}
	_, channels, inner := x.Around((layout.InputAxis + x.Rank()) % x.Rank())
	if channels != layout.Inputs {
		return
	}
	for from := 0; from < len(values); from += inner {
		channel := from / inner % channels
		for _, v := range values[from : from+inner] {
			m.sums[channel] += float64(v)
			m.squares[channel] += float64(v) * float64(v)
		}
	}
	m.count += len(values) / channels
}

// describeInput takes the moments of the layer's input, before any step.
func (b *bias) describeInput(l *layer, m moments) {
	matrix, count := l.codes.matrix, float64(max(m.count, 1))
	width := l.layout.Inputs / l.layout.Groups
	b.means, b.norms = make([]float32, l.weight.Const.Len()), make([]float32, matrix.Rows)
	for row := range matrix.Rows {
		first, squares := row/(matrix.Rows/l.layout.Groups)*width, 0.0
		for k := range matrix.Columns() {
			b.means[matrix.Index(row, k)] = float32(m.sums[first+k%width] / count)
			squares += m.squares[first+k%width] / count
		}
		b.norms[row] = float32(math.Sqrt(squares))
	}
	b.drift = l.codes.dots(l.weight.Const.Floats(), b.means)
}

// centre takes out of the weight's gradient the part that the bias will undo.
func (b *bias) centre(l *layer, ofWeight, ofBias []float32) {
	l.codes.eachRun(func(row, from, to int) {
		for i := from; i < to; i++ {
			ofWeight[i] -= ofBias[row] * b.means[i]
		}
	})
}

// update follows that of the weight.
func (b *bias) update(l *layer, gradient []float32, at pace) {
	b.adam.descend(gradient, at.rate*at.amplitude*biasRate)
	values, drift := b.value.Const.Floats(), l.codes.dots(l.weight.Const.Floats(), b.means)
	for row, change := range gradient {
		values[row] += change*b.norms[row]*l.channel(row).Scale - (drift[row] - b.drift[row])
	}
	b.drift = drift
}

// hold widens the scales that are too fine for the bias to fit in int32, and reports whether there were any.
func (b *bias) hold(l *layer) (widened bool) {
	if b.input == nil {
		return false
	}
	for row, value := range b.value.Const.Floats() {
		// The margin keeps convert, which checks the same bound, from finding it missed by a rounding.
		p := l.channel(row)
		held := p.HoldBias(value*(1+0x1p-20), b.input.Scale)
		widened = widened || held != *p
		*p = held
	}
	return widened
}
