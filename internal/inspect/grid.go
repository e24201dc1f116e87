package inspect

import (
	"cmp"
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// grid is how a value is quantized.
type grid struct {
	// elem is the type in the file, and runs the type once the target has rewritten it.
	elem, runs tensor.DType
	// scales and zeros are nil when they are computed during the run.
	scales []float32
	zeros  []int64
	// axis counts from the front, and matters only with several scales.
	axis, block int
	// constant holds the integers, or the floats that a QuantizeLinear makes them from.
	constant *tensor.Tensor
}

func isQuantizer(n *ir.Node) bool   { return n != nil && n.Op == "QuantizeLinear" }
func isDequantizer(n *ir.Node) bool { return n != nil && n.Op == "DequantizeLinear" }

func isConversion(n *ir.Node) bool {
	return isQuantizer(n) || isDequantizer(n) || n.Is("DynamicQuantizeLinear")
}

// newGrid describes integers with their scale and zero point, either of which may be nil.
func newGrid(integers, scale, zero *ir.Value) *grid {
	g := &grid{}
	if integers != nil {
		g.elem, g.constant = integers.Type.Elem, integers.Const
	}
	if q := integers.Producer(); isQuantizer(q) && q.Input(0).IsConst() {
		g.constant = q.Input(0).Const
	}
	if scale.IsConst() && scale.Const.Type.IsFloat() && scale.Const.Len() > 0 {
		g.scales = scale.Const.Floats()
	}
	if zero == nil {
		g.zeros = []int64{0}
	} else if g.elem = cmp.Or(g.elem, zero.Type.Elem); zero.IsConst() && tensor.Castable(zero.Const.Type) && zero.Const.Len() > 0 {
		g.zeros = zero.Const.Int64s()
	}
	g.runs = g.elem
	return g
}

// gridOf reads a QuantizeLinear or a DequantizeLinear.
func gridOf(n *ir.Node) *grid {
	integers := n.Input(0)
	if isQuantizer(n) {
		integers = n.Output(0)
	}
	g := newGrid(integers, n.Input(1), n.Input(2))
	if g.axis, g.block = n.Int("axis", 1), n.Int("block_size", 0); g.axis < 0 && g.constant != nil {
		g.axis += g.constant.Rank()
	}
	return g
}

func (g *grid) perTensor() bool { return len(g.scales) <= 1 && len(g.zeros) <= 1 }

// fixed reports whether g has one scale and zero point, both known.
func (g *grid) fixed() bool { return len(g.scales) == 1 && len(g.zeros) == 1 }

func (g *grid) params(channel int) quant.Params {
	return quant.Params{Scale: g.scales[channel%len(g.scales)], Zero: int32(g.zeros[channel%len(g.zeros)])}
}

func (g *grid) sameAs(other *grid) bool {
	return g.fixed() && other.fixed() && g.elem == other.elem && g.params(0) == other.params(0)
}

func (g *grid) symmetric() bool {
	return !slices.ContainsFunc(g.zeros, func(zero int64) bool { return zero != 0 })
}

// enforces reports whether the grid's range makes a Relu or Clip redundant.
func (g *grid) enforces(clamp *ir.Node) bool {
	if !g.fixed() || !g.elem.IsInteger() || g.elem.Bits() > 16 {
		return false
	}
	bounds := [2]float32{0, float32(math.Inf(1))}
	if clamp.Is("Clip") {
		bounds = [2]float32{clamp.Float("min", -math.MaxFloat32), clamp.Float("max", math.MaxFloat32)}
		for i := range bounds {
			v := clamp.Input(1 + i)
			if v != nil && (!v.IsConst() || !v.Const.Type.IsFloat() || v.Const.Len() != 1) {
				return false
			}
			if v != nil {
				bounds[i] = v.Const.Floats()[0]
			}
		}
	}
	// The slack is float32's epsilon, by which a scale of 6/255 may overshoot.
	const slack = 0x1p-23
	lo, hi := quant.NewFormat(g.elem, false).Range(g.params(0))
	return bounds[0]-lo <= slack && hi-bounds[1] <= slack
}

// readers counts the node inputs that read v, and one more if it is an output.
func readers(v *ir.Value) int {
	if v.IsOutput() {
		return v.NumUses() + 1
	}
	return v.NumUses()
}

// asRun rewrites an int8 activation as the target does, given whether it has a single reader.
func (j *judge) asRun(g grid, single bool) *grid {
	if g.runs = g.elem; j.Runtime.ConvertsInt8 && g.elem == tensor.Int8 && g.fixed() && single {
		g.runs = tensor.Uint8
	}
	return &g
}

// isLonePair reports whether a QuantizeLinear's result reaches exactly one reader, through a DequantizeLinear.
func isLonePair(q *ir.Node) bool {
	if !isQuantizer(q) || q.Input(0).IsConst() || q.Output(0) == nil {
		return false
	}
	dq := q.Output(0).SoleReader()
	return isDequantizer(dq) && dq.Output(0) != nil && readers(dq.Output(0)) == 1
}

func (j *judge) movesAcross(n *ir.Node) bool { return n != nil && j.Runtime.Moves(n.FullOp(), j.opset) }

// arriving returns the grid on which v reaches its readers, or nil for a float.
func (j *judge) arriving(v *ir.Value) *grid {
	n := v.Producer()
	switch {
	case isDequantizer(n):
		return j.asRun(*gridOf(n), isLonePair(n.Input(0).Producer()))
	case j.movesAcross(n) && v == n.Output(0):
		if g := j.arriving(n.Input(0)); g != nil && g.fixed() {
			g.constant = nil
			return j.asRun(*g, readers(v) == 1)
		}
	}
	return nil
}

// exit is what becomes of a node's output.
type exit struct {
	// grid is nil when the output stays float, and why then says so.
	grid *grid
	why  string
	// shared marks an output that a QuantizeLinear reads beside other readers.
	shared bool
	// clamp is a Relu or Clip that the grid makes redundant.
	clamp *ir.Node
}

func (j *judge) leaving(v *ir.Value) exit {
	n := v.SoleReader()
	switch {
	case isQuantizer(n):
		return exit{grid: j.asRun(*gridOf(n), isLonePair(n))}
	case n.Is("Relu", "Clip") && n.Output(0) != nil && (isQuantizer(n.Output(0).SoleReader()) || j.movesAcross(n.Output(0).SoleReader())):
		e := j.leaving(n.Output(0))
		if e.grid == nil {
			return e
		}
		if e.clamp = n; !e.grid.enforces(n) {
			return exit{why: "the output's quantized range does not enforce the bounds of the " + n.Op + " that follows"}
		}
		return e
	case j.movesAcross(n) && n.Input(0) == v && n.Output(0) != nil:
		if e := j.leaving(n.Output(0)); e.grid != nil && e.grid.fixed() && e.clamp == nil {
			return exit{grid: j.asRun(*e.grid, true)}
		}
	case slices.ContainsFunc(v.Uses(), func(u ir.Use) bool { return isQuantizer(u.Node) }):
		return exit{why: "its output has another reader beside the QuantizeLinear", shared: true}
	}
	return exit{why: "its output is not quantized"}
}
