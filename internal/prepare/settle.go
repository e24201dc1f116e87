package prepare

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// settle sends optional units back to float until each one left saves more conversions than it adds:
// integers reach it anyway, and a reader wants its result as integers.
func settle(units []*unit, unitOf map[*ir.Node]*unit) {
	s := settler{unitOf, map[*ir.Value]bool{}}
	for _, u := range units {
		for _, use := range u.inputs {
			if u.layer.Mode == plan.Static && !u.optional {
				s.alwaysQuantized[read(use)] = true
			}
		}
	}
	pending := slices.Clone(units)
	for len(pending) > 0 {
		u := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if u == nil || !u.optional || u.layer.Mode != plan.Static {
			continue
		}
		if reason := s.waste(u); reason != "" {
			u.layer = u.layer.Floated(reason)
			pending = append(pending, s.neighbours(u)...)
		}
	}
}

type settler struct {
	unitOf          map[*ir.Node]*unit
	alwaysQuantized map[*ir.Value]bool
}

// waste returns why quantizing u would not pay, or "".
func (s settler) waste(u *unit) string {
	const fromFloat = "its inputs are float, so quantizing it would cost more than it saves"
	arrives := func(use ir.Use) bool { return s.arrivesQuantized(read(use), u) }
	if u.layer.Output == plan.Optional {
		if slices.ContainsFunc(u.inputs, func(use ir.Use) bool { return !arrives(use) }) {
			return fromFloat
		}
		return ""
	}
	if !slices.ContainsFunc(u.inputs, arrives) {
		return fromFloat
	}
	if !slices.ContainsFunc(u.last().Outputs(), func(v *ir.Value) bool { return v != nil && s.wanted(v, u) }) {
		return "its readers are float, so quantizing it would cost more than it saves"
	}
	return ""
}

func (s settler) arrivesQuantized(v *ir.Value, u *unit) bool {
	producer := s.unitOf[v.Producer()]
	return s.alwaysQuantized[v] || qdq.Dequantizer(v) != nil ||
		producer != nil && producer.layer.Output.Required() && sameIntegers(producer, u)
}

func (s settler) wanted(v *ir.Value, u *unit) bool {
	return slices.ContainsFunc(v.Uses(), func(use ir.Use) bool {
		reader := s.unitOf[use.Node]
		return use.Node.Op == "QuantizeLinear" || sameIntegers(reader, u) && slices.Contains(reader.inputs, use)
	})
}

func sameIntegers(a, b *unit) bool {
	return a.layer.Mode == plan.Static && a.layer.Activation.Format.Type == b.layer.Activation.Format.Type
}

func (s settler) neighbours(u *unit) []*unit {
	var near []*unit
	for _, use := range u.inputs {
		near = append(near, s.unitOf[read(use).Producer()])
	}
	for _, v := range u.last().Outputs() {
		if v == nil {
			continue
		}
		for _, use := range v.Uses() {
			near = append(near, s.unitOf[use.Node])
		}
	}
	return near
}
