package emit

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

// writePacked writes ONNX Runtime's own operators, which both read a row of bytes for each output.
func (b *blockWeight) writePacked(readers []*Layer) {
	b.widenHalves(readers)
	codes := b.Codes
	if opinfo.Is(readers[0].RootNode, opinfo.Lookup) && !b.needsEvenRows() {
		codes = codes.Reshaped(b.outputs, codes.Len()/b.outputs)
	}
	// A remainder of 16 bits narrows the scales itself, along with the node.
	scaleType := b.float
	if b.Scheme.Format.Scales == tensor.Float16 && b.Plan.Remainder == nil {
		scaleType = tensor.Float16
	}
	stored := []*ir.Value{b.store("quantized", codes), b.store("scale", tensor.Cast(b.Scales, scaleType))}
	if !b.Scheme.Format.Symmetric {
		stored = append(stored, b.store("zero_point", b.PackedZeros()))
	}
	attrs := []ir.Attr{ir.Int("bits", b.Type.Bits()), ir.Int("block_size", b.Scheme.Block)}
	for _, l := range readers {
		if opinfo.Is(l.RootNode, opinfo.Lookup) {
			b.writePackedLookup(l.RootNode, slices.Clone(stored), slices.Clone(attrs))
		} else {
			b.writePackedProduct(l, stored, slices.Clone(attrs))
		}
	}
}

// int8Accuracy is the accuracy_level at which MatMulNBits quantizes its input.
const int8Accuracy = 4

// widenHalves has the readers of a half-precision weight compute in float32 where ONNX Runtime would give NaN: with
// 8-bit inputs and zero points, it needs the scales as float32 constants.
func (b *blockWeight) widenHalves(readers []*Layer) {
	if b.float == tensor.Float32 || !b.RoundsInput() || b.Scheme.Format.Symmetric || opinfo.Is(readers[0].RootNode, opinfo.Lookup) {
		return
	}
	for _, l := range readers {
		n := l.RootNode
		for i, v := range slices.Clone(n.Inputs()) {
			if v != nil && i != l.Weights[0].Index && !opinfo.Is(n, opinfo.Lookup) {
				n.SetInput(i, b.castToFloat(n, v))
			}
		}
		b.castResult(n, b.float)
	}
	b.float = tensor.Float32
}

func (b *blockWeight) writePackedProduct(l *Layer, stored []*ir.Value, attrs []ir.Attr) {
	n, x, bias := l.RootNode, l.RootNode.Input(0), l.RootNode.Input(2)
	if n.Int("transA", 0) != 0 {
		x = b.before(n, "Transpose", x).Output(0)
	}
	attrs = append(attrs, ir.Int("K", b.inputs), ir.Int("N", b.outputs))
	if l.Weights[0].AccuracyLevel > 0 {
		attrs = append(attrs, ir.Int("accuracy_level", l.Weights[0].AccuracyLevel))
	}
	b.become(n, ir.MicrosoftDomain, "MatMulNBits", append([]*ir.Value{x}, stored...), attrs...)
	if stored[1].Const.Type != b.float {
		// The runtime folds the Cast as it loads. Where its folding is turned off, it would pack constant codes without
		// their scales and compute nonsense, so the codes come from a node that is folded whenever the Cast is.
		n.SetInput(1, b.before(n, "Reshape", stored[0], b.integers("shape", 0, 0, -1)).Output(0))
		n.SetInput(2, b.castToFloat(n, stored[1]))
	}
	if zeros := n.Input(3); zeros != nil && zeros.Graph() != n.Graph() {
		// With 8-bit inputs, ONNX Runtime 1.24 silently ignores zero points that come from an outer graph.
		n.SetInput(3, b.storeIn(n.Graph(), zeros.Name, zeros.Const))
	}
	if bias != nil {
		n.SetInput(5, bias)
	}
}

// needsEvenRows reports whether a row's zero points end in half a byte. Releases of ONNX Runtime differ on
// whether a lookup's next row starts there, so such a table is padded by one block.
func (b *blockWeight) needsEvenRows() bool {
	return !b.Scheme.Format.Symmetric && b.Count()*b.Type.Bits()%8 != 0
}

// writePackedLookup reshapes constants in the graph. The runtime folds that as it loads, and the file holds them once.
func (b *blockWeight) writePackedLookup(n *ir.Node, stored []*ir.Value, attrs []ir.Attr) {
	flat, width := stored[0].Const.Rank() == 2, b.Count()*b.Scheme.Block
	if stored[1].Const.Type != b.float {
		stored[1] = b.castToFloat(n, stored[1])
	}
	if b.needsEvenRows() {
		stored[0] = b.before(n, "Pad", stored[0], b.integers("pads", 0, 0, 0, 0, 1, 0)).Output(0)
		stored[1] = b.before(n, "Pad", stored[1], b.integers("scale_pads", 0, 0, 0, 1)).Output(0)
		width += b.Scheme.Block
	}
	if !flat {
		stored[0] = b.before(n, "Reshape", stored[0], b.integers("rows", int64(b.outputs), -1)).Output(0)
	}
	inputs, lookup := slices.Insert(stored, 1, n.Input(1)), n
	if width > b.inputs {
		lookup = b.before(n, "GatherBlockQuantized")
		lookup.Absorb(n)
		b.become(n, "", "Slice", []*ir.Value{lookup.Output(0), b.integers("start", 0), b.integers("end", int64(b.inputs)), b.integers("axis", -1)})
	}
	b.become(lookup, ir.MicrosoftDomain, "GatherBlockQuantized", inputs, append(attrs, ir.Int("gather_axis", 0), ir.Int("quantize_axis", 1))...)
}
