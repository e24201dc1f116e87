package rewrite

import (
	"slices"

	"qtool/internal/ir"
)

// LinearInput is a value that linear nodes read along its last axis, so that their weights can make up for a
// change to its channels.
type LinearInput struct {
	Value   *ir.Value
	Readers []*Linear

	context *Context
	only    Eligible
	// source is the node that can rescale the value, if any, and gated says that a Mul lies between them.
	source *Linear
	gated  bool
	// others are the remaining uses.
	others []ir.Use
}

// Eligible narrows the nodes whose constants may be changed. A nil test passes all.
type Eligible struct{ Reader, Source func(*ir.Node) bool }

// LinearInputAt returns v as the input of linear nodes, or nil if it is none.
func (c *Context) LinearInputAt(v *ir.Value, only Eligible) *LinearInput {
	return c.linearInputAt(v, only, c.rescalable)
}

func (c *Context) linearInputAt(v *ir.Value, only Eligible, recognise func(*ir.Node) *Linear) *LinearInput {
	s := &LinearInput{Value: v, context: c, only: only}
	for _, use := range readers(v) {
		if l := recognise(use.Node); l != nil && s.suits(l, use) {
			s.Readers = append(s.Readers, l)
		} else {
			s.others = append(s.others, use)
		}
	}
	if s.Readers == nil || v.Producer() == nil || s.Channels() == 1 {
		return nil
	}
	s.source = s.sourceOf(v)
	if mul := v.Producer(); s.source == nil && mul.Is("Mul") && !c.kept(mul) {
		for _, operand := range mul.Inputs() {
			if l := s.sourceOf(operand); l != nil && soleReader(operand) == mul {
				s.source, s.gated = l, true
			}
		}
	}
	return s
}

func (s *LinearInput) suits(reader *Linear, use ir.Use) bool {
	return (s.only.Reader == nil || s.only.Reader(reader.node)) && use.Index == 0 && reader.inAxis == -1 &&
		use.Node.Graph() == s.Value.Graph() && (s.Readers == nil || reader.Inputs() == s.Channels())
}

func (s *LinearInput) sourceOf(v *ir.Value) *Linear {
	for _, recognise := range []func(*ir.Node) *Linear{s.context.gainOf, s.context.rescalable} {
		l := producerOf(v, recognise)
		if l != nil && (s.only.Source == nil || s.only.Source(l.node)) && l.outAxis == -1 && l.Outputs() == s.Channels() {
			return l
		}
	}
	return nil
}

// Channels returns the size of the value's last axis.
func (s *LinearInput) Channels() int { return s.Readers[0].Inputs() }

// Source returns the normalisation or linear node whose constants can scale the value at no cost. It is nil when
// there is none, or when more than the Readers would see the change.
func (s *LinearInput) Source() *ir.Node {
	if s.source == nil || s.others != nil || s.Value.IsOutput() {
		return nil
	}
	return s.source.node
}

// Centre subtracts a number from each channel through the source's bias, and adds it back through the biases of the
// readers. A residual Add gets it back from the node that computes its other operand. It reports false, and changes
// nothing, where that would not be exact.
func (s *LinearInput) Centre(centres []float32) bool {
	c, offsets := s.context, shifting(-1, centres...)
	if s.source == nil || s.gated || s.Value.IsOutput() {
		return false
	}
	var partners []*Linear
	for _, use := range s.others {
		other := use.Node.Input(1 - use.Index)
		if !use.Node.Is("Add") || soleReader(other) != use.Node || c.kept(use.Node) {
			return false
		}
		partners = append(partners, s.sourceOf(other))
	}
	linears := slices.Concat([]*Linear{s.source}, s.Readers, partners)
	nodes := map[*ir.Node]bool{}
	for _, l := range linears {
		if l == nil || nodes[l.node] || !l.hasBias() && !l.hasBiasInput() {
			return false
		}
		nodes[l.node] = true
	}
	s.source.mapOutput(offsets.inverse())
	for _, l := range s.Readers {
		l.mapInput(offsets)
	}
	for _, l := range partners {
		l.mapOutput(offsets)
	}
	if !c.storeAll(linears) {
		return false
	}
	c.rescaled(s.Value, offsets.inverse())
	for _, l := range partners {
		c.rescaled(l.Output(), offsets)
	}
	return true
}

// Scale multiplies each channel by a factor in the Source, which must exist, and divides the readers' weights for
// it by the same. It reports false, and changes nothing, if their type cannot hold the results.
func (s *LinearInput) Scale(factors []float32) bool {
	c, m := s.context, scaling(-1, factors...)
	s.source.mapOutput(m)
	for _, l := range s.Readers {
		l.mapInput(m.inverse())
	}
	if !c.storeAll(append(slices.Clip(s.Readers), s.source)) {
		return false
	}
	before := s.Value.Name
	c.rescaled(s.Value, m)
	if s.gated {
		c.rescaled(s.source.Output(), m)
	}
	return s.Value.Name != before
}

// InsertMul is Scale by a new Mul, which only the Readers read.
func (s *LinearInput) InsertMul(factors []float32) {
	c, m := s.context, scaling(-1, factors...)
	elem := s.Readers[0].weight().Type
	for _, l := range s.Readers {
		l.mapInput(m.inverse())
	}
	if !representable(m.scale, elem) || !c.storeAll(s.Readers) {
		return
	}
	scaled := &ir.Value{Name: s.Value.Name, Origin: s.Value.Origin}
	c.rescaled(scaled, m)
	mul := ir.NewNode(c.Names.Fresh(s.Readers[0].node.Name+"_smooth"), "Mul", values(s.Value), values(scaled))
	// It goes by the name of the first layer that it serves, so that a rule can name it.
	mul.Sources = []ir.Source{s.Readers[0].node.Root()}
	mul.Sources[0].Op = mul.Op
	s.Value.Graph().InsertAfter(s.Value.Producer(), mul)
	mul.SetInput(1, c.constant(mul, "scale", m.operand(m.scale, elem)))
	for _, l := range s.Readers {
		l.node.SetInput(0, scaled)
	}
}
