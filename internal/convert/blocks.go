package convert

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

func (l *layer) inBlocks() bool { return l.Weight != nil && l.Weight.Block > 0 }

// writeBlocks quantizes and writes the weights in blocks one at a time, each once for all the layers tied to it.
func (c *converter) writeBlocks() error {
	var owners []string
	readers := map[string][]*layer{}
	for _, l := range c.layers {
		if !l.inBlocks() {
			continue
		}
		owner := cmp.Or(l.Weight.Tie, l.Root)
		if readers[owner] == nil {
			owners = append(owners, owner)
		}
		// A product goes first, because the first reader decides how the weight is laid out.
		if readers[owner] = append(readers[owner], l); !l.root.Is("Gather") {
			slices.Reverse(readers[owner])
		}
	}
	step, done := c.Progress.Start("quantizing weights", len(owners))
	defer done()
	for _, owner := range owners {
		if err := cmp.Or(c.writeBlockWeight(readers[owner]), c.ctx.Err()); err != nil {
			return err
		}
		step()
	}
	return nil
}

// blockWeight is one quantized weight with the layers that read it.
type blockWeight struct {
	*converter
	*rounding.Blocks
	*plan.Weight
	name string
	// float is the type that the layers compute in.
	float           tensor.DType
	outputs, inputs int
	// err is the first failure to set a tensor aside.
	err error
}

func (c *converter) writeBlockWeight(readers []*layer) error {
	owner := readers[0]
	v := c.read(owner.Weight.Operand)
	for _, l := range readers {
		if w := c.read(l.Weight.Operand); !w.IsConst() || plan.LayoutOf(l.root, w.Const.Shape).Axis < 0 || w.Const.Len() != v.Const.Len() {
			return fmt.Errorf("the weight %q of %s is not the matrix that was planned for; prepare the model again", w.Name, l)
		}
	}
	view := owner.Weight.View(owner.root)
	blocks, err := c.blocksOf(owner, view)
	if err != nil {
		return fmt.Errorf("the weight %q of %s %w", v.Name, owner, err)
	}
	w := &blockWeight{converter: c, Blocks: blocks, Weight: owner.Weight, name: v.Name, float: v.Const.Type, outputs: view.Outputs(), inputs: view.Inputs()}
	if owner.Weight.Packed {
		w.writePacked(readers)
	} else {
		w.writeDequantized(readers)
	}
	blocks.Release()
	c.summary.BlockWeights += view.Len()
	c.summary.BlockBits += owner.Weight.StoredBits(w.float) * float64(view.Len())
	return w.err
}

func (c *converter) blocksOf(l *layer, view rounding.Weight) (*rounding.Blocks, error) {
	defer onnxio.Release(view.Tensor)
	threads := cmp.Or(c.Jobs, runtime.GOMAXPROCS(0))
	switch {
	case l.Weight.Rounded != nil:
		return c.prerounded(l, view)
	case l.Weight.Rounding == plan.Nearest:
		return rounding.Nearest(view, l.Weight.Grid(), threads)
	}
	return rounding.Search(view, l.Weight.Grid(), threads)
}

// prerounded returns the integers that prepare chose for a layer.
func (c *converter) prerounded(l *layer, view rounding.Weight) (*rounding.Blocks, error) {
	names := l.Weight.Rounded
	b := &rounding.Blocks{Codes: c.initializers[names.Codes], Scales: c.initializers[names.Scales], Zeros: c.initializers[names.Zeros], Type: l.Weight.Format.Type}
	if !b.Fits(view, l.Weight.Block) {
		return nil, fmt.Errorf("has lost its rounded form %q; prepare the model again", names.Codes)
	}
	return b, nil
}

// store adds an initializer that every graph can see.
func (w *blockWeight) store(role string, t *tensor.Tensor) *ir.Value {
	kept, err := w.Spill.Keep(t)
	w.err = cmp.Or(w.err, err)
	return w.constant(w.model.Graph, w.name+"_"+role, cmp.Or(kept, t))
}

func (w *blockWeight) integers(role string, values ...int64) *ir.Value {
	return w.store(role, tensor.Vector(values...))
}

// writePacked writes ONNX Runtime's own operators, which both read a row of bytes for each output.
func (w *blockWeight) writePacked(readers []*layer) {
	codes := w.Codes
	if readers[0].root.Is("Gather") && !w.needsEvenRows() {
		codes = codes.Reshaped(w.outputs, codes.Len()/w.outputs)
	}
	stored := []*ir.Value{w.store("quantized", codes), w.store("scale", tensor.Cast(w.Scales, w.float))}
	if !w.Format.Symmetric {
		stored = append(stored, w.store("zero_point", w.PackedZeros()))
	}
	attrs := []ir.Attr{ir.Int("bits", w.Type.Bits()), ir.Int("block_size", w.Block)}
	for _, l := range readers {
		if l.root.Is("Gather") {
			w.writePackedLookup(l.root, slices.Clone(stored), slices.Clone(attrs))
		} else {
			w.writePackedProduct(l, stored, slices.Clone(attrs))
		}
	}
}

func (w *blockWeight) writePackedProduct(l *layer, stored []*ir.Value, attrs []ir.Attr) {
	n, x, bias := l.root, l.root.Input(0), l.root.Input(2)
	if n.Int("transA", 0) != 0 {
		x = w.before(n, "Transpose", x).Output(0)
	}
	attrs = append(attrs, ir.Int("K", w.inputs), ir.Int("N", w.outputs))
	if l.Weight.AccuracyLevel > 0 {
		attrs = append(attrs, ir.Int("accuracy_level", l.Weight.AccuracyLevel))
	}
	w.become(n, ir.MicrosoftDomain, "MatMulNBits", append([]*ir.Value{x}, stored...), attrs...)
	if zeros := n.Input(3); zeros != nil && zeros.Graph() != n.Graph() {
		// With 8-bit inputs, ONNX Runtime 1.24 silently ignores zero points that come from an outer graph.
		n.SetInput(3, w.constant(n.Graph(), zeros.Name, zeros.Const))
	}
	if bias != nil {
		n.SetInput(5, bias)
	}
}

// needsEvenRows reports whether a row's zero points end in half a byte. Releases of ONNX Runtime differ on
// whether a lookup's next row starts there, so such a table is padded by one block.
func (w *blockWeight) needsEvenRows() bool {
	return !w.Format.Symmetric && w.Count()*w.Type.Bits()%8 != 0
}

// writePackedLookup reshapes constants in the graph. The runtime folds that as it loads, and the file holds them once.
func (w *blockWeight) writePackedLookup(n *ir.Node, stored []*ir.Value, attrs []ir.Attr) {
	flat, width := stored[0].Const.Rank() == 2, w.Count()*w.Block
	if w.needsEvenRows() {
		stored[0] = w.before(n, "Pad", stored[0], w.integers("pads", 0, 0, 0, 0, 1, 0)).Output(0)
		stored[1] = w.before(n, "Pad", stored[1], w.integers("scale_pads", 0, 0, 0, 1)).Output(0)
		width += w.Block
	}
	if !flat {
		stored[0] = w.before(n, "Reshape", stored[0], w.integers("rows", int64(w.outputs), -1)).Output(0)
	}
	inputs, lookup := slices.Insert(stored, 1, n.Input(1)), n
	if width > w.inputs {
		lookup = w.before(n, "GatherBlockQuantized")
		lookup.Absorb(n)
		w.become(n, "", "Slice", []*ir.Value{lookup.Output(0), w.integers("start", 0), w.integers("end", int64(w.inputs)), w.integers("axis", -1)})
	}
	w.become(lookup, ir.MicrosoftDomain, "GatherBlockQuantized", inputs, append(attrs, ir.Int("gather_axis", 0), ir.Int("quantize_axis", 1))...)
}

// writeDequantized writes standard ONNX: integers laid out like the first reader's weight, behind a DequantizeLinear.
func (w *blockWeight) writeDequantized(readers []*layer) {
	axisOf := func(l *layer) int { return plan.LayoutOf(l.root, w.read(l.Weight.Operand).Const.Shape).Axis }
	axis := axisOf(readers[0])
	integers, scales, zeros := w.Unpack(w.inputs, axis)
	stored := []*ir.Value{w.store("quantized", integers), w.store("scale", tensor.Cast(scales, w.float))}
	if !w.Format.Symmetric || !w.Type.IsSigned() {
		stored = append(stored, w.store("zero_point", zeros))
	}
	for _, l := range readers {
		dq := w.newNode("DequantizeLinear", w.name, "dequantized", stored...)
		dq.Attrs = []ir.Attr{ir.Int("axis", 1-axis), ir.Int("block_size", w.Block)}
		v := l.root.Graph().InsertBefore(l.root, dq).Output(0)
		if axisOf(l) != axis {
			v = w.before(l.root, "Transpose", v).Output(0)
		}
		l.root.SetInput(l.Weight.Index, v)
	}
}
