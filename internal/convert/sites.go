package convert

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// site is a computed value in one integer type.
type site struct {
	plan.Activation
	value *ir.Value
	// name is the value's name in the statistics.
	name   string
	params quant.Params
	// produced is set when the value's layer writes integers, so that every reader must take those.
	produced bool
	// derived is set when the value only rearranges others of its group, and so adds nothing to its range.
	derived bool
	// fixed is set when params do not come from statistics, and given when the model's own Q/DQ already apply them.
	fixed, given bool
	// leader links the sites that share parameters.
	leader *site

	integers    *ir.Value
	dequantized map[*ir.Graph]*ir.Value
}

func (s *site) String() string { return fmt.Sprintf("value %q", s.name) }

func (s *site) group() *site {
	for s.leader != s {
		s.leader = s.leader.leader
		s = s.leader
	}
	return s
}

type siteKey struct {
	value *ir.Value
	elem  tensor.DType
}

// siteSet holds sites in the order in which they were asked for.
type siteSet struct {
	all   []*site
	byKey map[siteKey]*site
}

// claim returns the site of v in a's type. The first claim sets its scheme and method, until a stronger rule's does.
func (set *siteSet) claim(v *ir.Value, a plan.Activation) *site {
	key := siteKey{v, a.Format.Type}
	s := set.byKey[key]
	if s == nil {
		s = &site{Activation: a, value: v, name: v.Name, dequantized: map[*ir.Graph]*ir.Value{}}
		s.leader, set.byKey[key], set.all = s, s, append(set.all, s)
	}
	if a.Precedence > s.Precedence && !s.fixed {
		s.Activation = a
	}
	return s
}

// adopt makes the site take the parameters of one of the model's own Q or DQ nodes, if they are plain enough.
func (s *site) adopt(n *ir.Node) {
	if n == nil || !n.Input(1).IsConst() || n.Input(1).Const.Len() != 1 || n.Input(2) != nil && !n.Input(2).IsConst() {
		return
	}
	s.fixed, s.given, s.params = true, true, quant.Params{Scale: n.Input(1).Const.Floats()[0]}
	if zero := n.Input(2); zero != nil {
		s.Format, s.params.Zero = quant.NewFormat(zero.Const.Type, false), int32(zero.Const.Int64s()[0])
	}
}

// soleQuantizer returns the QuantizeLinear that alone reads v, or nil.
func soleQuantizer(v *ir.Value) *ir.Node {
	if n := v.SoleReader(); n != nil && n.Op == "QuantizeLinear" {
		return n
	}
	return nil
}

func (c *converter) collectSites() error {
	c.sites.byKey = map[siteKey]*site{}
	for _, l := range c.layersIn(plan.Static) {
		for _, o := range l.Inputs {
			var s *site
			if v := c.read(o); !v.IsConst() {
				s = c.sites.claim(v, l.Activation)
				s.adopt(qdq.Dequantizer(v))
			}
			l.inputs = append(l.inputs, s)
		}
		if l.Output.Required() {
			c.collectOutputs(l)
		}
	}
	values := c.model.ValuesByName()
	for _, end := range c.plan.Boundary {
		if values[end.Name] == nil {
			return fmt.Errorf("the plan names %q, which the model lacks", end.Name)
		}
		s := c.sites.claim(values[end.Name], end.Activation)
		s.produced = s.produced || s.value.Producer() == nil
	}
	return nil
}

func (c *converter) collectOutputs(l *layer) {
	for _, v := range l.last.Outputs() {
		if v == nil {
			continue
		}
		s := c.sites.claim(v, l.Activation)
		s.produced, l.outputs = true, append(l.outputs, s)
		switch s.adopt(soleQuantizer(v)); {
		case s.given:
		case l.Output == plan.Fixed:
			s.fixed, s.params = true, l.Fixed
		case l.Output == plan.Shared:
			share(s, slices.DeleteFunc(slices.Clone(l.inputs), func(in *site) bool { return in == nil }), len(l.inputs))
		}
	}
}

// share joins an output to its inputs, unless one of several has fixed parameters, which might not cover the rest.
func share(output *site, inputs []*site, operands int) {
	if operands > 1 && slices.ContainsFunc(inputs, func(in *site) bool { return in.group().fixed }) {
		return
	}
	// A constant operand widens the output's range beyond that of the sites.
	output.derived = len(inputs) == operands
	for _, in := range inputs {
		output.group().leader = in.group()
	}
}

// chooseRanges gives each group of sites the parameters that cover the ranges of all its members.
func (c *converter) chooseRanges() error {
	members := map[*site][]*site{}
	var leaders []*site
	for _, s := range c.sites.all {
		if members[s.group()] == nil {
			leaders = append(leaders, s.group())
		}
		members[s.group()] = append(members[s.group()], s)
	}
	return inParallel(c, leaders, func(leader *site) error {
		scheme, params := leader.Format, leader.params
		if !leader.fixed {
			strongest := slices.MaxFunc(members[leader], func(a, b *site) int { return a.Precedence - b.Precedence })
			extent, err := c.cover(members[leader], strongest.Activation)
			if err != nil {
				return err
			}
			scheme, params = strongest.Format, strongest.Format.Fit(extent.Lo, extent.Hi)
		}
		for _, s := range members[leader] {
			s.Format, s.params = scheme, params
		}
		return nil
	})
}

func (c *converter) cover(group []*site, a plan.Activation) (extent quant.Extent, err error) {
	method := observe.Method{Name: cmp.Or(a.Observer, DefaultObserver), Percentile: a.Percentile}
	if a.Precedence == 0 {
		method.Name = cmp.Or(c.Observer, method.Name)
	}
	if err := method.Check(); err != nil {
		return extent, err
	}
	for _, s := range group {
		if s.derived {
			continue
		}
		seen := c.stats.Tensor(s.name)
		if seen == nil {
			return extent, fmt.Errorf("the statistics have nothing on %s", s)
		}
		lo, hi := method.Range(seen, a.Format)
		extent = extent.Union(quant.Extent{Lo: lo, Hi: hi})
	}
	return extent, nil
}
