package rewrite

import (
	"slices"

	"qtool/internal/ir"
)

// InputScaling is a place where the input channels of linear layers can be rescaled at no cost, because the
// normalisation or layer before them can take the inverse.
type InputScaling struct {
	// Source is the node whose constants take the inverse.
	Source *ir.Node

	context *Context
	site    *site
}

// InputScalingOf returns the scaling of the input that just the given layers read, or nil if it would not be free.
func InputScalingOf(c *Context, readers []*ir.Node) *InputScaling {
	s := c.siteAt(readers[0].Input(0))
	if s == nil || s.source == nil || s.others != nil || s.value.IsOutput() ||
		slices.ContainsFunc(s.readers, func(l *layer) bool { return !slices.Contains(readers, l.node) }) {
		return nil
	}
	return &InputScaling{Source: s.source.node, context: c, site: s}
}

// Apply multiplies each output channel of the source by a factor, and divides the readers' weights for it by
// the same. It reports false, and changes nothing, if their type cannot hold the results.
func (s *InputScaling) Apply(factors []float32) bool {
	before := s.site.value.Name
	s.context.scaleSource(s.site, scaling(-1, factors...))
	return s.site.value.Name != before
}
