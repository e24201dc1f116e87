package emit

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// writeBlocks quantizes and writes the weights in blocks one at a time, each once for all the layers tied to it.
func (w *writer) writeBlocks() error {
	var owners []string
	readers := map[string][]*Layer{}
	for _, l := range w.Layers {
		if !l.InBlocks() {
			continue
		}
		owner := cmp.Or(l.Weights[0].Tie, l.Root)
		if readers[owner] == nil {
			owners = append(owners, owner)
		}
		// A product goes first, because the first reader decides how the weight is laid out.
		if readers[owner] = append(readers[owner], l); !opinfo.Is(l.RootNode, opinfo.Lookup) {
			slices.Reverse(readers[owner])
		}
	}
	step, done := w.Progress.Start("quantizing weights", len(owners))
	defer done()
	for _, owner := range owners {
		if err := cmp.Or(w.writeBlockWeight(readers[owner]), w.ctx.Err()); err != nil {
			return err
		}
		step()
	}
	return nil
}

// blockWeight is one quantized weight with the layers that read it.
type blockWeight struct {
	*writer
	*rounding.Blocks
	*plan.Operand
	name string
	home *ir.Graph
	// float is the type that the layers compute in.
	float           tensor.DType
	outputs, inputs int
	// err is the first failure to set a tensor aside.
	err error
}

func (w *writer) writeBlockWeight(readers []*Layer) error {
	owner, weight := readers[0], readers[0].Weights[0]
	v := weight.Use.Value()
	for _, l := range readers {
		use := l.Weights[0].Use
		if read := use.Value(); !read.IsConst() || plan.LayoutOf(use).Axis < 0 || read.Const.Len() != v.Const.Len() {
			return fmt.Errorf("the weight %q of %s is not the matrix that was planned for; prepare the model again", read.Name, l)
		}
	}
	blocks, err := w.RoundBlocks(owner)
	if err != nil {
		return fmt.Errorf("the weight %q of %s %w", v.Name, owner, err)
	}
	layout := plan.LayoutOf(weight.Use)
	b := &blockWeight{writer: w, Blocks: blocks, Operand: weight.Operand, name: v.Name, home: w.model.Graph, float: v.Const.Type, outputs: layout.Outputs, inputs: layout.Inputs}
	if weight.Packed {
		b.writePacked(readers)
	} else {
		b.writeDequantized(readers)
	}
	blocks.Release()
	w.written.BlockWeights += layout.Elements
	w.written.BlockBits += weight.Scheme.BitsPerElement(b.float) * float64(layout.Elements)
	return b.err
}

// store adds an initializer that every reader can see.
func (b *blockWeight) store(role string, t *tensor.Tensor) *ir.Value {
	kept, err := b.Spill.Keep(t)
	b.err = cmp.Or(b.err, err)
	return b.storeIn(b.home, b.name+"_"+role, cmp.Or(kept, t))
}

func (b *blockWeight) storeIn(g *ir.Graph, name string, t *tensor.Tensor) *ir.Value {
	v := b.constant(g, name, t)
	b.pinned[v] = true
	return v
}

func (b *blockWeight) integers(role string, values ...int64) *ir.Value {
	return b.store(role, tensor.Vector(values...))
}

// writeDequantized writes standard ONNX: integers laid out like the first reader's weight, behind a DequantizeLinear.
func (b *blockWeight) writeDequantized(readers []*Layer) {
	axisOf := func(l *Layer) int { return plan.LayoutOf(l.Weights[0].Use).Axis }
	axis := axisOf(readers[0])
	integers, scales, zeros := b.Unpack(b.inputs, axis)
	// ONNX Runtime fails to load a DQ in blocks whose constants are in an outer graph. Where several graphs read them,
	// each gets its own by folding a Transpose.
	b.home = readers[0].RootNode.Graph()
	spread := slices.ContainsFunc(readers, func(l *Layer) bool { return l.RootNode.Graph() != b.home })
	if spread {
		b.home = b.model.Graph
	}
	if spread = spread && !b.Scheme.Format.IsFloat(); spread {
		integers, scales, zeros = b.Unpack(b.inputs, 1-axis)
	}
	stored := []*ir.Value{b.store("quantized", integers)}
	if format := b.Scheme.Format; format.IsFloat() {
		stored = append(stored, b.storeCoarseScales(scales))
	} else if stored = append(stored, b.store("scale", tensor.Cast(scales, b.float))); !format.Symmetric || !b.Type.IsSigned() {
		stored = append(stored, b.store("zero_point", zeros))
	}
	for _, l := range readers {
		inputs := slices.Clone(stored)
		for i := 0; spread && i < len(inputs); i++ {
			inputs[i] = b.before(l.RootNode, "Transpose", inputs[i]).Output(0)
		}
		v := l.RootNode.Graph().InsertBefore(l.RootNode, b.blockDequantizer(b.name, 1-axis, inputs...)).Output(0)
		if axisOf(l) != axis {
			v = b.before(l.RootNode, "Transpose", v).Output(0)
		}
		l.RootNode.SetInput(l.Weights[0].Index, v)
		if l.Weights[0].BlockInput {
			b.quantizeInput(l)
		}
	}
}
