package convert

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// roundedWeight is a layer's weight as integers.
type roundedWeight struct {
	layout plan.Layout
	// integers is nil when the model came with its weight quantized.
	integers *tensor.Tensor
	// floats, for the fakequant format, is the weight with each value moved that would not round to its integer.
	// It is nil under nearest rounding.
	floats *tensor.Tensor
	// params has one entry, or one for each output channel.
	params []quant.Params
	// drift is the mean error that rounding adds to each output channel, or nil when it is not corrected.
	drift []float64
}

func (w *roundedWeight) channel(i int) quant.Params { return w.params[i%len(w.params)] }

func (c *converter) roundWeights() error {
	weighted := slices.DeleteFunc(slices.Clone(c.layers), func(l *layer) bool { return l.Weight == nil || l.inBlocks() })
	return inParallel(c, weighted, func(l *layer) (err error) {
		v := c.read(l.Weight.Operand)
		if qdq.Stored(v) == nil {
			return fmt.Errorf("the weight %q of %s is not a constant; prepare the model again", v.Name, l)
		}
		l.rounded = &roundedWeight{layout: plan.LayoutOf(l.root, qdq.Stored(v).Shape)}
		if dq := qdq.Dequantizer(v); dq != nil {
			for _, scale := range dq.Input(1).Const.Floats() {
				l.rounded.params = append(l.rounded.params, quant.Params{Scale: scale})
			}
			return nil
		}
		defer onnxio.Release(v.Const)
		return c.roundWeight(l, v)
	})
}

func (c *converter) roundWeight(l *layer, v *ir.Value) error {
	w, scheme, values := l.rounded, l.Weight.Format, v.Const.Floats()
	matrix := quant.NewMatrix(v.Const.Shape, w.layout.Axis, w.layout.Taps)
	if w.params = l.Weight.Fit(w.layout, matrix, values); w.params == nil {
		return fmt.Errorf("the weight %q of %s holds NaN or infinity", v.Name, l)
	}
	c.holdBias(l)
	var chosen *rounding.Blocks
	if l.Weight.Rounded != nil {
		var err error
		if chosen, err = c.prerounded(l, l.Weight.View(l.root)); err != nil {
			return fmt.Errorf("the weight %q of %s %w", v.Name, l, err)
		}
	}

	means := c.inputMeans(l)
	if means != nil {
		w.drift = make([]float64, matrix.Rows)
	}
	w.integers = tensor.New(scheme.Type, v.Const.Shape...)
	integers, rounded := tensor.New(scheme.Type, matrix.Columns()), make([]float32, matrix.Columns())
	var diffuser *quant.Diffuser
	if l.Weight.Rounding == plan.Diffuse && w.layout.Taps > 1 && scheme.Type.Bits() == 8 {
		diffuser = quant.NewDiffuser(v.Const.Shape[2:], matrix.Columns())
	}
	if c.Format == plan.FakeQuant && (chosen != nil || diffuser != nil) {
		w.floats = tensor.Of(slices.Clone(values), v.Const.Shape...)
	}
	matrix.EachRow(values, func(row int, weights []float32) {
		p := w.channel(row)
		switch {
		// A scale that grew to hold the bias no longer suits the integers that prepare chose.
		case chosen != nil && chosen.Params(row, 0) == p:
			scheme.FillRow(integers, rounded, p, func(k int) int32 { return chosen.Integer(row, k) })
		case diffuser != nil:
			diffuser.QuantizeRow(scheme, integers, rounded, weights, p)
		default:
			scheme.QuantizeRow(integers, rounded, weights, p)
		}
		for k := 0; w.floats != nil && k < len(weights); k++ {
			if p.Value(scheme.Quantize(weights[k], p)) != rounded[k] {
				w.floats.Floats()[matrix.Index(row, k)] = rounded[k]
			}
		}
		if matrix.SetRow(w.integers, row, integers); means != nil {
			kernels.Sub(rounded, rounded, weights)
			w.drift[row] = drift(rounded, means, w.layout, row)
		}
	})
	return nil
}

// holdBias widens the scales of channels whose bias would overflow int32.
func (c *converter) holdBias(l *layer) {
	if l.Bias == nil || !l.Bias.Integer || l.inputs[0] == nil || !c.read(l.Bias.Operand).IsConst() {
		return
	}
	params := l.rounded.params
	for i, bias := range c.read(l.Bias.Operand).Const.Floats() {
		params[i%len(params)] = params[i%len(params)].HoldBias(bias, l.inputs[0].params.Scale)
	}
}

// inputMeans returns the mean of each channel of the layer's input, or nil when its bias is not to be corrected.
func (c *converter) inputMeans(l *layer) []float64 {
	if l.Bias == nil || !l.Bias.Correct || l.inputs[0] == nil || !l.root.Is("Conv", "Gemm", "MatMul") || l.rounded.layout.Axis < 0 {
		return nil
	}
	seen, layout := c.stats.Tensor(l.inputs[0].name), l.rounded.layout
	if seen == nil || len(seen.ChannelMeans()) != layout.Inputs {
		return nil
	}
	return seen.ChannelMeans()
}

// drift returns the mean that a row's rounding errors add to its output.
func drift(errors []float32, means []float64, layout plan.Layout, row int) (sum float64) {
	width := layout.Inputs / layout.Groups
	means = means[row/(layout.Outputs/layout.Groups)*width:][:width]
	for tap := range slices.Chunk(errors, width) {
		for i, e := range tap {
			sum += float64(e) * means[i]
		}
	}
	return sum
}
