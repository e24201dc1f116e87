// Package mutant damages models, for the fuzz tests. Its own tests take such models through the whole of quantizing.
package mutant

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

var awkwardNumbers = []int64{0, 1, -1, 2, -2, 3, 5, 64, 1 << 20, 1 << 31, 1 << 40, math.MaxInt64, math.MinInt64}

// Pick returns the item that a byte of fuzz input stands for.
func Pick[T any](list []T, b byte) T { return list[int(b)%len(list)] }

var operators = ops.Entries()

// Change makes one change to m for each four bytes, and at most eight. The result need not pass m.Check.
func Change(m *ir.Model, changes []byte) {
	for i := 0; i+4 <= min(len(changes), 32); i += 4 {
		mutate(m, changes[i:])
	}
}

// mutate makes the change that four bytes describe: to which node, of what kind, where in it, and to what.
func mutate(m *ir.Model, change []byte) {
	nodes := slices.Collect(m.Nodes())
	n, where, what := Pick(nodes, change[0]), int(change[2]), change[3]
	slot := where % (len(n.Inputs()) + 1)
	switch old := n.Input(slot); change[1] % 8 {
	case 0:
		e := operators[(where<<8+int(what))%len(operators)]
		n.Domain, n.Op, n.Attrs = e.Domain, e.Op, nil
		m.Opsets.Set(e.Domain, max(e.Since, m.Opsets.Version(e.Domain)))
	case 1:
		n.SetInput(slot, Pick(append(slices.Collect(m.Values()), nil), what))
	case 2:
		n.SetInputs(n.Inputs()[:slot]...)
	case 3:
		if len(n.Attrs) > 0 {
			mutateAttr(&n.Attrs[where%len(n.Attrs)], what)
		}
	case 4:
		shape := Pick([][]int{{}, {1}, {0}, {2}, {4}, {1, 1}, {3, 0}, {2, 2, 2}}, what>>4)
		values := slices.Repeat([]int64{Pick(awkwardNumbers, what)}, tensor.Count(shape))
		n.SetInput(slot, m.Graph.AddInitializer(ir.NewNames(m).Value("mutant"), tensor.Of(values, shape...)))
	case 5:
		if to := tensor.DType(what % 27); old.IsConst() && tensor.Castable(to) {
			old.Const = tensor.Cast(old.Const, to)
		}
	case 6:
		m.Opsets.Set("", 7+int(what%19))
	case 7:
		if i := where % (len(n.Outputs()) + 1); n.Output(i) == nil {
			n.SetOutput(i, ir.NewNames(m).Value("extra"))
		} else if n.Graph() == m.Graph {
			m.Graph.SetOutputs(append(m.Graph.Outputs(), n.Output(i))...)
		}
	}
}

func mutateAttr(a *ir.Attr, what byte) {
	x := Pick(awkwardNumbers, what)
	switch v := a.Value.(type) {
	case []int64:
		a.Value = slices.Concat(v[:int(what>>4)%(len(v)+1)], []int64{x}, v[min(int(what>>4)%(len(v)+1)+1, len(v)):])
	case float32:
		a.Value = float32(x)
	default:
		a.Value = x
	}
}
