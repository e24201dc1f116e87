package match

import (
	"context"
	"fmt"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// Unfold returns m with its local functions inlined. Given data, which feeds ref, it also inlines each If whose
// branch is the same for all samples: that leaves fewer layers hidden by Rules.MainGraphOnly.
func Unfold(ctx context.Context, m, ref *ir.Model, data *dataset.Set, jobs int) (*ir.Model, error) {
	if len(m.Functions) == 0 && (data == nil || branchings(m) == nil) {
		return m, nil
	}
	c := rewrite.NewContext(m.Clone())
	if err := rewrite.InlineFunctions(c); err != nil || data == nil {
		return c.Model, err
	}
	p, err := pass.MatchPorts(ref.Graph, c.Model.Graph)
	if err != nil {
		return nil, err
	}
	p.AddConversions(c.Model)
	tried := map[*ir.Node]bool{}
	for {
		ifs := slices.DeleteFunc(branchings(c.Model), func(n *ir.Node) bool { return tried[n] })
		if len(ifs) == 0 {
			return c.Model, nil
		}
		taken, err := branchesTaken(ctx, c.Model, ifs, p, data, jobs)
		if err != nil {
			return nil, fmt.Errorf("finding the branches that the data takes: %w", err)
		}
		for i, n := range ifs {
			if tried[n] = true; len(taken[i]) == 1 {
				n.SetInput(0, c.Model.Graph.AddInitializer(c.Names.Value("taken"), tensor.Scalar(taken[i][true])))
			}
		}
		if err := rewrite.FoldConstants(c); err != nil {
			return nil, err
		}
		c.Model.Graph.Prune()
	}
}

// branchings lists the main graph's If nodes that hold products.
func branchings(m *ir.Model) (ifs []*ir.Node) {
	holdsProducts := func(g *ir.Graph) bool {
		return slices.ContainsFunc(slices.Collect(g.Walk()), IsProduct)
	}
	for n := range m.Graph.Nodes() {
		if n.Is("If") && n.Input(0) != nil && slices.ContainsFunc(n.Subgraphs(), holdsProducts) {
			ifs = append(ifs, n)
		}
	}
	return ifs
}

// branchesTaken returns the set of values that each node's condition has. It runs only what those depend on.
func branchesTaken(ctx context.Context, m *ir.Model, ifs []*ir.Node, p *pass.Ports, data *dataset.Set, jobs int) ([]map[bool]bool, error) {
	conditions, taken := make([]*ir.Value, len(ifs)), make([]map[bool]bool, len(ifs))
	for i, n := range ifs {
		conditions[i], taken[i] = n.Input(0), map[bool]bool{}
	}
	plan, err := engine.Compile(m, engine.Options{Outputs: conditions})
	if err != nil {
		return nil, err
	}
	return taken, pass.InOrder(ctx, data, jobs, nil, func() pass.Measurer {
		worker := plan.NewWorker()
		return func(_ int, feed []*tensor.Tensor) (func(), error) {
			results, err := worker.RunContext(ctx, p.Feed(feed), nil)
			records := make([]func(), len(results))
			for i, t := range results {
				holds := slices.Contains(t.Bytes, 1)
				records[i] = func() { taken[i][holds] = true }
			}
			return pass.All(records), err
		}
	})
}
