package rewrite

import (
	"slices"
	"strings"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// leastProductWeight is the size under which a constant factor is more likely geometry, such as a change of colour
// space, than a trained weight.
const leastProductWeight = 256

// NormalizeProducts rewrites an Einsum with a weight, and a MatMul or Gemm whose weight comes first, as a product
// whose weight comes second. Integer kernels take no other.
func NormalizeProducts(c *Context) error {
	products := slices.DeleteFunc(slices.Collect(c.Model.Nodes()), func(n *ir.Node) bool {
		return !n.Is("Einsum", "MatMul", "Gemm") || !wellFormed(n, 2) || c.kept(n) ||
			!isFactor(n, 0) && (!n.Is("Einsum") || !isFactor(n, 1))
	})
	if len(products) == 0 {
		return nil
	}
	infer.Types(c.Model)
	for _, n := range products {
		switch n.Op {
		case "Einsum":
			c.einsumToMatMul(n)
		case "MatMul":
			c.swapMatMul(n)
		default:
			c.swapGemm(n)
		}
	}
	return FoldConstants(c)
}

// isFactor reports whether input i of n is a weight, and the other one computed.
func isFactor(n *ir.Node, i int) bool {
	w := n.Input(i)
	return isWeight(w) && w.Const.Rank() >= 2 && w.Const.Len() >= leastProductWeight && !n.Input(1-i).IsConst()
}

// swapMatMul uses that W x is the transpose of xᵀ Wᵀ.
func (c *Context) swapMatMul(n *ir.Node) {
	w, x := n.Input(0), n.Input(1)
	rank := x.Type.Rank()
	if rank < 1 {
		return
	}
	if rank > 1 {
		x = c.before(n, "Transpose", values(x), swapLast(rank))
		c.after(n, "Transpose").SetAttr(swapLast(max(rank, w.Const.Rank())))
	}
	n.SetInputs(x, c.before(n, "Transpose", values(w), swapLast(w.Const.Rank())))
}

func swapLast(rank int) ir.Attr {
	perm := make([]int, rank)
	for i := range perm {
		perm[i] = i
	}
	slices.Reverse(perm[rank-2:])
	return ir.Ints("perm", perm...)
}

func (c *Context) swapGemm(n *ir.Node) {
	w, x, bias := n.Input(0), n.Input(1), n.Input(2)
	if bias != nil && (!bias.IsConst() || bias.Const.Rank() > 2) {
		return
	}
	if n.Int("transB", 0) == 0 {
		x = c.before(n, "Transpose", values(x), swapLast(2))
	}
	n.SetAttr(ir.Int("transB", 1-min(n.Int("transA", 0), 1)))
	n.DeleteAttrs("transA")
	n.SetInputs(x, w)
	if bias != nil {
		shape := slices.Concat([]int{1, 1}, bias.Const.Shape)[bias.Const.Rank():]
		turned := c.before(n, "Transpose", values(c.constant(n, "bias", bias.Const.Reshaped(shape...))), swapLast(2))
		if shape[1] == 1 {
			turned = c.constant(n, "bias", bias.Const.Reshaped(shape[0]))
		}
		n.SetInput(2, turned)
	}
	c.after(n, "Transpose").SetAttr(swapLast(2))
}

// contraction is an Einsum of a computed value x with a weight w. Each string has a label for each axis.
type contraction struct {
	x, w, out string
	// rows are in x and the output, columns in w and the output, batch in all three, and summed in x and w.
	rows, columns, batch, summed string
}

// einsumToMatMul leaves an Einsum that takes diagonals, sums one operand alone or stretches an axis.
func (c *Context) einsumToMatMul(n *ir.Node) {
	at := 1
	if isFactor(n, 0) {
		at = 0
	}
	x, w := n.Input(1-at), n.Input(at)
	e, ok := parseContraction(n.Text("equation", ""), at, x.Type.Rank())
	if !ok || len(n.Inputs()) != 2 || len(e.w) != w.Const.Rank() {
		return
	}
	sizesOf := func(labels string) (list []int) {
		for _, axis := range positions(labels, e.w) {
			list = append(list, w.Const.Shape[axis])
		}
		return list
	}
	for i, axis := range positions(e.summed, e.x) {
		if x.Type.Rank() > 0 && x.Type.Shape[axis].Size >= 0 && x.Type.Shape[axis].Size != sizesOf(e.summed)[i] {
			return
		}
	}
	depth, width := tensor.Count(sizesOf(e.summed)), tensor.Count(sizesOf(e.columns))

	// The batch axes must stand just before the matrices, and those need an axis of rows.
	lead := e.rows
	if e.batch != "" {
		last := max(len(e.rows)-1, 0)
		lead = e.rows[:last] + e.batch + e.rows[last:]
	}
	kept, lacksRows := make([]int, len(lead)), e.batch != "" && e.rows == ""
	x = c.transposed(n, x, e.x, lead+e.summed)
	if lacksRows {
		x = c.reshaped(n, x, slices.Concat(kept, []int{1, depth}))
	} else if len(e.summed) != 1 {
		x = c.reshaped(n, x, slices.Concat(kept, []int{depth}))
	}
	matrix := c.reshaped(n, c.transposed(n, w, e.w, e.batch+e.summed+e.columns), append(sizesOf(e.batch), depth, width))
	become(n, "MatMul", values(x, matrix))
	last := n
	if lacksRows || len(e.columns) != 1 {
		last = c.after(last, "Reshape", c.constant(n, "shape", sizes(slices.Concat(kept, sizesOf(e.columns)))))
	}
	if lead+e.columns != e.out {
		c.after(last, "Transpose").SetAttr(ir.Ints("perm", positions(e.out, lead+e.columns)...))
	}
}

func (c *Context) transposed(n *ir.Node, v *ir.Value, from, to string) *ir.Value {
	if from == to {
		return v
	}
	return c.before(n, "Transpose", values(v), ir.Ints("perm", positions(to, from)...))
}

func (c *Context) reshaped(n *ir.Node, v *ir.Value, shape []int) *ir.Value {
	return c.before(n, "Reshape", values(v, c.constant(n, "shape", sizes(shape))))
}

func positions(labels, among string) (list []int) {
	for _, label := range labels {
		list = append(list, strings.IndexRune(among, label))
	}
	return list
}

// ellipsisLabels name the axes that "..." stands for.
const ellipsisLabels = "0123456789"

// parseContraction reads an equation whose operand weightAt is the weight. rank is the other's, or -1.
func parseContraction(equation string, weightAt, rank int) (e contraction, ok bool) {
	left, out, explicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	operands := strings.Split(left, ",")
	if len(operands) != 2 {
		return e, false
	}
	x, w := operands[1-weightAt], strings.Replace(operands[weightAt], "...", "", 1)
	if !explicit {
		once := []rune(only(x+w, func(r rune) bool { return r != '.' && strings.Count(x+w, string(r)) == 1 }))
		slices.Sort(once)
		out = "..." + string(once)
	}
	hidden := 0
	if strings.Contains(x, "...") {
		hidden = rank - len(x) + len("...")
	}
	if hidden < 0 || hidden > len(ellipsisLabels) {
		return e, false
	}
	expand := strings.NewReplacer("...", ellipsisLabels[:hidden])
	e = contraction{x: expand.Replace(x), w: w, out: expand.Replace(out)}
	in := strings.ContainsRune
	e.rows = only(e.x, func(r rune) bool { return in(e.out, r) && !in(e.w, r) })
	e.batch = only(e.x, func(r rune) bool { return in(e.out, r) && in(e.w, r) })
	e.summed = only(e.x, func(r rune) bool { return !in(e.out, r) && in(e.w, r) })
	e.columns = only(e.out, func(r rune) bool { return in(e.w, r) && !in(e.x, r) })
	all := e.rows + e.batch + e.summed + e.columns
	repeated := only(all, func(r rune) bool { return strings.Count(all, string(r)) > 1 })
	return e, repeated == "" && e.summed != "" && e.columns != "" && (rank < 0 || rank == len(e.x)) &&
		len(e.x) == len(all)-len(e.columns) && len(e.w) == len(all)-len(e.rows) && len(e.out) == len(all)-len(e.summed)
}

func only(labels string, keep func(rune) bool) string {
	return string(slices.DeleteFunc([]rune(labels), func(r rune) bool { return !keep(r) }))
}
