package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"qtool/internal/collect"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// cacheHeadroom widens a cache's range, since a clipped key spoils every later step and texts get longer than samples.
const cacheHeadroom = 1.1

// planCaches gives the keys and the values of each GroupQueryAttention a scale, if the recipe asks for that.
func (j Job) planCaches(ctx context.Context, p *Prepared) error {
	if j.Recipe.Cache == tensor.Undefined {
		return nil
	}
	if j.Data == nil {
		return errors.New("a quantized cache needs --data, to find the ranges of the keys and values")
	}
	var nodes []*ir.Node
	var presents []*ir.Value
	var left []string
	selector := j.Recipe.Selector()
	for n := range p.Model.Nodes() {
		switch excluded := selector.Choose(n).Float; {
		case !opinfo.IsGroupAttention(n) || excluded != nil && *excluded:
		case ownsCache(p.Model, n):
			nodes, presents = append(nodes, n), append(presents, n.Output(1), n.Output(2))
		default:
			left = append(left, n.Root().Name)
		}
	}
	const needs = "a GroupQueryAttention whose past and present are float32 inputs and outputs that nothing else reads"
	if nodes == nil {
		return errors.New("a quantized cache needs " + needs + ", and the model has none")
	}
	if left != nil {
		j.warn(fmt.Sprintf("a quantized cache needs %s, so these stay float (%s)", needs, text.Some(left, 3)))
	}
	opts := j.collectOptions()
	opts.Label = "finding the caches' ranges"
	peaks, err := collect.Peaks(ctx, p.Model, presents, j.Data, opts, func(*ir.Value) float32 { return math.MaxFloat32 })
	format := quant.NewFormat(j.Recipe.Cache, true)
	for _, n := range nodes {
		cache := plan.Cache{Node: n.Name, Type: format.Type}
		for i := range cache.Params {
			peak, reached := peaks[n.Output(1+i)]
			if err == nil && !reached {
				return fmt.Errorf("the cache of %s has no range, since qtool cannot run the model as far as that", n)
			}
			cache.Params[i] = format.Fit(0, cacheHeadroom*peak)
		}
		p.Plan.Caches = append(p.Plan.Caches, cache)
	}
	return err
}

// ownsCache reports whether a change of type would reach no other node than n and those that read a shape.
func ownsCache(m *ir.Model, n *ir.Node) bool {
	for i := range 2 {
		past, present := n.Input(opinfo.GroupPast+i), n.Output(1+i)
		if !slices.Contains(m.Graph.Feeds(), past) || !slices.Contains(m.Graph.Outputs(), present) || past.IsOutput() || past.Type.Elem != tensor.Float32 {
			return false
		}
		readers := slices.DeleteFunc(slices.Concat(past.Uses(), present.Uses()), func(use ir.Use) bool { return use.Node.Is("Shape") })
		if len(readers) != 1 {
			return false
		}
	}
	return true
}
