package learn

import (
	"math"

	"qtool/internal/convert/emit"
	"qtool/internal/kernels"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

const (
	// reach is how many steps a code may move from where it started.
	reach = 2
	// margin keeps a position from the edge of its step, where rounding is a tie.
	margin = 0.49
	// lean starts a position part of the way toward the float value, so that the codes nearest a tie change first.
	// With the whole way, noise in the first few gradients would undo GPTQ's choices.
	lean = 0.5
)

// codes are a weight's integers, each as a position between steps that gradients can move a little at a time.
// All slices are laid out like the weight.
type codes struct {
	format quant.Format
	matrix quant.Matrix
	// weight is the float one, and run the length of a stretch within one channel.
	weight rounding.Weight
	run    int

	positions []float32
	// least and most bound each integer. Any choice within them keeps every constraint.
	least, most []int16
}

func newCodes(o *emit.Operand) *codes {
	layout, float := plan.LayoutOf(o.Use), o.Use.Value().Const
	c := &codes{
		format: o.Scheme.Format, matrix: layout.Matrix(float.Shape), weight: plan.MatrixOf(o.Use),
		positions: tensor.Cast(o.Codes, tensor.Float32).Floats(), least: make([]int16, float.Len()), most: make([]int16, float.Len()),
	}
	_, _, c.run = float.Around(layout.Axis)
	values := float.Floats()
	for i, position := range c.positions {
		code := int16(position)
		c.least[i], c.most[i] = max(code-reach, int16(c.format.Min)), min(code+reach, int16(c.format.Max))
		if values[i] == 0 {
			// A pruned weight stays so.
			c.least[i], c.most[i] = code, code
		}
	}
	if o.PairSum > 0 {
		c.limitPairs(int16(o.PairSum), layout.PairsStartAnywhere(), o.Encoding)
	}
	c.eachRun(func(row, from, to int) {
		p := o.Encoding.Channel(row)
		for i := from; i < to; i++ {
			c.positions[i] += lean * max(min(values[i]/p.Scale+float32(p.Zero)-c.positions[i], margin), -margin)
		}
	})
	return c
}

// limitPairs shares the room that each pair of neighbours has below the limit between the two.
func (c *codes) limitPairs(limit int16, anyStart bool, e quant.Encoding) {
	stride := 2
	if anyStart {
		stride = 1
	}
	for row := range c.matrix.Rows {
		for k := 0; k+1 < c.matrix.Columns(); k += stride {
			pair := [2]int{c.matrix.Index(row, k), c.matrix.Index(row, k+1)}
			sum := int16(c.positions[pair[0]]+c.positions[pair[1]]) - 2*int16(e.Channel(row).Zero)
			for _, i := range pair {
				code := int16(c.positions[i])
				c.least[i] = max(c.least[i], code-max(limit+sum, 0)/2)
				c.most[i] = min(c.most[i], code+max(limit-sum, 0)/2)
			}
		}
	}
}

// eachRun visits the stretches of the weight that lie within one output channel.
func (c *codes) eachRun(visit func(row, from, to int)) {
	for from := 0; from < len(c.positions); {
		for row := range c.matrix.Rows {
			visit(row, from, from+c.run)
			from += c.run
		}
	}
}

// dots returns the dot product within each output channel of two slices that are laid out like the weight.
func (c *codes) dots(a, b []float32) []float32 {
	sums := make([]float32, c.matrix.Rows)
	c.eachRun(func(row, from, to int) {
		// The channels of a MatMul's weight are its columns, and a call for each element would cost more than the sum.
		if c.run == 1 {
			sums[row] += a[from] * b[from]
		} else {
			sums[row] += kernels.Dot(a[from:to], b[from:to])
		}
	})
	return sums
}

func (c *codes) move(changes []float32) {
	for i, change := range changes {
		position := c.positions[i] + change
		if least := float32(c.least[i]) - margin; !(position >= least) {
			position = least
		}
		if most := float32(c.most[i]) + margin; position > most {
			position = most
		}
		c.positions[i] = position
	}
}

func (c *codes) integer(i int) int32 { return int32(math.RoundToEven(float64(c.positions[i]))) }

func (c *codes) dequantize(dst []float32, params []quant.Params) {
	kernels.FakeQuantize(dst, c.positions, 1, 0, c.format.Min, c.format.Max)
	c.eachRun(func(row, from, to int) {
		p := params[row%len(params)]
		for i := from; i < to; i++ {
			dst[i] = (dst[i] - float32(p.Zero)) * p.Scale
		}
	})
}

// blocks returns the codes as a prepared model stores them, with one block for each channel.
func (c *codes) blocks(params []quant.Params) *rounding.Blocks {
	integers := make([]int32, c.matrix.Columns())
	b := rounding.NewBlocks(c.weight, rounding.Grid{Format: c.format, Block: (len(integers) + 7) / 8 * 8})
	for row := range c.matrix.Rows {
		for k := range integers {
			integers[k] = c.integer(c.matrix.Index(row, k))
		}
		b.SetRow(row, params[row%len(params)], integers)
	}
	return b
}
