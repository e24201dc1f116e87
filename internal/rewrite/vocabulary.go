package rewrite

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

// leastVocabulary is more than the classes of ImageNet, and less than the tokens of any but the smallest tokenizer.
const leastVocabulary = 4096

// Vocabulary returns the number of tokens that the model's last product scores, or 0 if it has no such product.
func Vocabulary(m *ir.Model) int {
	for n := range m.Nodes() {
		if size := scoredTokens(n); size > 0 {
			return size
		}
	}
	return 0
}

func scoredTokens(n *ir.Node) int {
	if !n.Is("MatMul") || !n.Input(1).IsConst() || n.Input(1).Const.Rank() != 2 || n.Input(1).Const.Shape[1] < leastVocabulary {
		return 0
	}
	for v := n.Output(0); !v.IsOutput(); {
		next := v.SoleReader()
		if !next.Is("Cast", "Add", "Mul", "Div", "Tanh") {
			return 0
		}
		v = next.Output(0)
	}
	return n.Input(1).Const.Shape[1]
}

// SplitVocabulary cuts the product that scores the tokens, and each table of them, into three runs of tokens that can
// each have their own number of bits. Tokenizers number their tokens roughly from the most frequent, so the first
// sixteenth causes about two thirds of the divergence, and the last three quarters about a tenth. No folding may follow.
func SplitVocabulary(c *Context) error {
	size := Vocabulary(c.Model)
	if size == 0 {
		return nil
	}
	bounds := []int{0, size / 256 * 16, size / 64 * 16, size}
	for _, n := range slices.Collect(c.Model.Nodes()) {
		switch {
		case c.kept(n):
		case scoredTokens(n) == size:
			c.splitProduct(n, bounds)
		case n.Is("Gather") && opinfo.Is(n, opinfo.Lookup) && n.Int("axis", 0) == 0 && isTableOf(n.Input(0), size):
			c.splitLookup(n, bounds)
		}
	}
	return nil
}

func isTableOf(v *ir.Value, rows int) bool {
	return v.IsConst() && v.Const.Type.IsFloat() && v.Const.Rank() == 2 && v.Const.Shape[0] == rows
}

func (c *Context) splitProduct(n *ir.Node, bounds []int) {
	var parts []*ir.Value
	w := n.Input(1).Const
	for i, end := range bounds[1:] {
		part, size := tensor.New(w.Type, w.Shape[0], end-bounds[i]), w.Type.Size()
		for row := range w.Shape[0] {
			copy(part.Bytes[row*part.Shape[1]*size:], w.Bytes[(row*w.Shape[1]+bounds[i])*size:(row*w.Shape[1]+end)*size])
		}
		parts = append(parts, c.before(n, "MatMul", values(n.Input(0), c.constant(n, "tokens", c.SetAside(part)))))
	}
	onnxio.Release(w)
	become(n, "Concat", parts, ir.Int("axis", -1))
}

// splitLookup reads each part at row 0 for the tokens of the others. An index beyond the table is still an error.
func (c *Context) splitLookup(n *ir.Node, bounds []int) {
	table, zero := n.Input(0).Const, c.index(n, "zero", 0)
	ids := c.before(n, "Cast", values(n.Input(1)), ir.Int("to", int(tensor.Int64)))
	fromEnd := c.before(n, "Add", values(ids, c.index(n, "rows", int64(table.Shape[0]))))
	fromEnd = c.before(n, "Where", values(c.before(n, "Less", values(fromEnd, zero)), ids, fromEnd))
	ids = c.before(n, "Where", values(c.before(n, "Less", values(ids, zero)), fromEnd, ids))
	var later []*ir.Value
	for i, start := range slices.Backward(bounds[:len(bounds)-1]) {
		end, rows := bounds[i+1], ids
		if start > 0 {
			first := c.index(n, "first", int64(start))
			rows = c.before(n, "Where", values(c.before(n, "Less", values(ids, first)), zero, c.before(n, "Sub", values(ids, first))))
		}
		var inside *ir.Value
		if later != nil {
			inside = c.before(n, "Less", values(ids, c.index(n, "end", int64(end))))
			rows = c.before(n, "Where", values(inside, rows, zero))
		}
		found := c.before(n, "Gather", values(c.constant(n, "tokens", table.Rows(start, end)), rows))
		switch len(later) {
		case 0:
			later = values(found)
		case 1:
			later = values(c.before(n, "Unsqueeze", values(inside, c.integers(n, "axis", -1))), found, later[0])
		default:
			later = values(c.before(n, "Unsqueeze", values(inside, c.integers(n, "axis", -1))), found, c.before(n, "Where", later))
		}
	}
	become(n, "Where", later)
}

// ScaleTable multiplies each column of a lookup's table by a factor, and adds a Mul that undoes that.
func (c *Context) ScaleTable(lookup *ir.Node, factors []float32) {
	table := lookup.Input(0).Const
	scaled, inverses := tensor.New(tensor.Float32, table.Shape...), make([]float32, len(factors))
	tensor.CastInto(scaled, table)
	onnxio.Release(table)
	for row := range slices.Chunk(scaled.Floats(), len(factors)) {
		kernels.Mul(row, row, factors)
	}
	for i, f := range factors {
		inverses[i] = 1 / f
	}
	c.setConstant(lookup, 0, "table", tensor.Cast(scaled, table.Type))
	c.after(lookup, "Mul", c.constant(lookup, "scale", tensor.Cast(tensor.Vector(inverses...), table.Type)))
}
