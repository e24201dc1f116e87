package rewrite

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// LookUpCrossed serves a matrix that is read both ways round, as in an autoencoder with tied weights. Its blocks can run
// along one axis only. So each product that sums along the other gets it from a Gather of all the rows, which can share
// those blocks, and which a target folds as it loads. No folding may follow.
func LookUpCrossed(c *Context) error {
	twins, leads := FindTwins(c.Model), map[*ir.Value]ir.Use{}
	var uses []ir.Use
	for n := range c.Model.Nodes() {
		for _, use := range opinfo.ConstantWeights(n) {
			v := use.Value()
			if v.Const.Rank() != 2 || v.Const.Len() < opinfo.LeastTable || outputAxis(use) < 0 || IsCompact(v) {
				continue
			}
			uses = append(uses, use)
			if _, led := leads[twins.First(v)]; !led || opinfo.Is(n, opinfo.Lookup) {
				leads[twins.First(v)] = use
			}
		}
	}
	stride := func(use ir.Use) int { return twins.Stride(use.Value(), outputAxis(use)) }
	crossed := slices.DeleteFunc(uses, func(use ir.Use) bool {
		lead := leads[twins.First(use.Value())]
		return stride(use) == stride(lead) || !opinfo.Is(use.Node, opinfo.MatrixProduct) || c.kept(use.Node)
	})
	for _, use := range crossed {
		if err := c.lookUpAll(use); err != nil {
			return err
		}
	}
	return nil
}

func outputAxis(use ir.Use) int { return opinfo.LayoutOf(use, use.Value().Const.Shape).Axis }

// lookUpAll makes a product fetch its weight from a table with a row for each of its inputs.
func (c *Context) lookUpAll(use ir.Use) error {
	n, table, turned := use.Node, use.Value(), outputAxis(use) == 0
	if turned {
		transpose := ir.NewNode("", "Transpose", values(&ir.Value{}), values(&ir.Value{}))
		results, err := ops.Evaluate(transpose, c.opset(), []*tensor.Tensor{table.Const})
		if err != nil {
			return err
		}
		table = c.constant(n, "table", c.SetAside(results[0]))
		n.DeleteAttrs("transB")
	}
	all := c.before(n, "Range", values(c.index(n, "start", 0), c.index(n, "rows", int64(table.Const.Shape[0])), c.index(n, "step", 1)))
	n.SetInput(use.Index, c.before(n, "Gather", values(table, all)))
	return nil
}
