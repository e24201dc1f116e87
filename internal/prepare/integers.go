package prepare

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/prepare/place"
	"qtool/internal/rewrite"
)

// suitIntegers rewrites activations into the forms that the target runs best on integers. In float those forms are
// slower, so it first tries them on a copy, to learn which of the user's nodes will be static.
func (p *preparer) suitIntegers() error {
	p.Context = rewrite.NewContext(p.Model)
	p.Keep = p.selector.Kept
	trial := rewrite.NewContext(p.Model.Clone())
	trial.Keep = p.Keep
	if !p.rewriteForIntegers(trial, func(*ir.Node) bool { return true }) {
		return nil
	}
	tried, err := place.Plan(trial.Model, p.Backend, p.Recipe)
	if err != nil {
		return err
	}
	nodes, static := trial.Model.NodesByName(), map[string]bool{}
	for _, l := range tried.Layers {
		for _, name := range l.Nodes {
			for _, source := range nodes[name].Sources {
				static[source.Name] = static[source.Name] || l.Mode == plan.Static
			}
		}
	}
	p.rewriteForIntegers(p.Context, func(n *ir.Node) bool { return static[n.Root().Name] })
	return nil
}

// rewriteForIntegers reports whether it changed anything.
func (p *preparer) rewriteForIntegers(c *rewrite.Context, static func(*ir.Node) bool) (changed bool) {
	if slices.Contains(p.Backend.Rewrites, "expand-hardswish") {
		changed = rewrite.ExpandHardSwish(c, static)
	}
	if slices.Contains(p.Backend.Rewrites, "bound-activations") {
		changed = rewrite.BoundActivations(c, static) || changed
	}
	if changed {
		c.Model.Graph.Prune()
		c.Model.Identify()
		infer.Types(c.Model)
	}
	return changed
}
