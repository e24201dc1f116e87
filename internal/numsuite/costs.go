package numsuite

import (
	"context"
	"fmt"

	"qtool/internal/cost"
	"qtool/internal/ir"
	"qtool/internal/numsuite/match"
	"qtool/internal/plan"
)

// noteCosts gives each layer its shares of the reference's time and bytes, which is what leaving it in float puts at stake.
// A node or a constant that several layers need counts for the first.
func (c *comparison) noteCosts(ctx context.Context) error {
	nodes, bytes := map[*match.Layer][]string{}, map[*match.Layer]int{}
	pricedNodes, countedConstants := map[*ir.Node]bool{}, map[*ir.Value]bool{}
	for _, l := range c.Layers {
		for _, n := range l.Nodes() {
			if pricedNodes[n] {
				continue
			}
			pricedNodes[n], nodes[l] = true, append(nodes[l], n.Name)
			for _, v := range c.ConstantsOf(n) {
				if !countedConstants[v] {
					countedConstants[v], bytes[l] = true, bytes[l]+len(v.Const.Bytes)
				}
			}
		}
	}
	allBytes := float64(max(c.reference.ConstantBytes(), 1))
	for i, l := range c.chosen {
		c.report.Layers[i].BytesShare = new(float64(bytes[l]) / allBytes)
	}
	if c.opts.Costs == nil || c.data == nil || len(c.chosen) == 0 {
		return nil
	}
	shapes, err := cost.Trace(ctx, c.reference.Model, c.data, c.opts.Jobs)
	if err != nil {
		return fmt.Errorf("estimating the reference's run time: %w", err)
	}
	prices := cost.New(c.reference.Model, shapes, c.opts.Costs)
	allTime := max(prices.Unplanned(), 1)
	for i, l := range c.chosen {
		c.report.Layers[i].TimeShare = new(prices.Layer(&plan.Layer{Nodes: nodes[l], Mode: plan.Float}) / allTime)
	}
	return nil
}
