package place

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// settle sends optional layers back to float until each one left saves more conversions than it adds:
// integers reach it anyway, and a reader wants its result as integers.
func settle(layers []*layer, layerOf map[*ir.Node]*layer) {
	s := settler{layerOf, map[*ir.Value]bool{}}
	for _, l := range layers {
		for _, use := range l.Inputs {
			if l.planned.Mode == plan.Static && !l.optional {
				s.alwaysQuantized[use.Value()] = true
			}
		}
	}
	pending := slices.Clone(layers)
	for len(pending) > 0 {
		l := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if l == nil || !l.optional || l.planned.Mode != plan.Static {
			continue
		}
		if reason := s.waste(l); reason != "" {
			l.planned = l.planned.Floated(reason)
			pending = append(pending, s.neighbours(l)...)
		}
	}
}

type settler struct {
	layerOf         map[*ir.Node]*layer
	alwaysQuantized map[*ir.Value]bool
}

// waste returns why quantizing l would not pay, or "".
func (s settler) waste(l *layer) string {
	const fromFloat = "its inputs are float, so quantizing it would cost more than it saves"
	arrives := func(use ir.Use) bool { return s.arrivesQuantized(use.Value(), l) }
	if l.planned.Output == plan.Optional {
		if slices.ContainsFunc(l.Inputs, func(use ir.Use) bool { return !arrives(use) }) {
			return fromFloat
		}
		return ""
	}
	if !slices.ContainsFunc(l.Inputs, arrives) {
		return fromFloat
	}
	if !slices.ContainsFunc(l.Last().Outputs(), func(v *ir.Value) bool { return v != nil && s.wanted(v, l) }) {
		return "its readers are float, so quantizing it would cost more than it saves"
	}
	return ""
}

func (s settler) arrivesQuantized(v *ir.Value, l *layer) bool {
	producer := s.layerOf[v.Producer()]
	return s.alwaysQuantized[v] || qdq.Dequantizer(v) != nil ||
		producer != nil && producer.planned.Output.Required() && sameIntegers(producer, l)
}

func (s settler) wanted(v *ir.Value, l *layer) bool {
	return slices.ContainsFunc(v.Uses(), func(use ir.Use) bool {
		reader := s.layerOf[use.Node]
		return qdq.IsQuantize(use.Node) || sameIntegers(reader, l) && slices.Contains(reader.Inputs, use)
	})
}

func sameIntegers(a, b *layer) bool {
	return a.planned.Mode == plan.Static && a.planned.Activation.Format.Type == b.planned.Activation.Format.Type
}

func (s settler) neighbours(l *layer) []*layer {
	var near []*layer
	for _, use := range l.Inputs {
		near = append(near, s.layerOf[use.Value().Producer()])
	}
	for _, v := range l.Last().Outputs() {
		if v == nil {
			continue
		}
		for _, use := range v.Uses() {
			near = append(near, s.layerOf[use.Node])
		}
	}
	return near
}
