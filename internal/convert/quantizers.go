package convert

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/convert/emit"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// quantizer is a quantizer whose encoding is being chosen.
type quantizer struct {
	*emit.Quantizer
	wanted plan.Activation
	// derived is set when the value only rearranges others that share its encoding, and so adds nothing to the range.
	derived bool
	// fixed is set when the encoding does not come from statistics.
	fixed bool
	// shared leads to the quantizer that stands for all those with one encoding.
	shared *quantizer
}

func (q *quantizer) leader() *quantizer {
	for q.shared != q {
		q.shared = q.shared.shared
		q = q.shared
	}
	return q
}

// adopt takes the encoding of one of the model's own Q or DQ nodes, if it is plain enough.
func (q *quantizer) adopt(n *ir.Node) {
	if n == nil {
		return
	}
	given := qdq.Read(n)
	if !given.Fixed() {
		return
	}
	q.fixed, q.Given = true, true
	q.Params = given.Params[0]
	if given.Zero != nil {
		q.wanted.Format = given.Format
	}
}

// A value has one quantizer for each type in which it is wanted.
type quantizerKey struct {
	value *ir.Value
	elem  tensor.DType
}

// quantizerSet holds quantizers in the order in which they were asked for.
type quantizerSet struct {
	all   []*quantizer
	byKey map[quantizerKey]*quantizer
}

// claim returns the quantizer of v in a's type. The first claim sets its format and observer, until a stronger rule's does.
func (set *quantizerSet) claim(v *ir.Value, a plan.Activation) *quantizer {
	key := quantizerKey{v, a.Format.Type}
	q := set.byKey[key]
	if q == nil {
		q = &quantizer{Quantizer: &emit.Quantizer{Value: v, Name: v.Name}, wanted: a}
		q.shared = q
		set.byKey[key] = q
		set.all = append(set.all, q)
	}
	if a.Precedence > q.wanted.Precedence && !q.fixed {
		q.wanted = a
	}
	return q
}

// placeQuantizers gives the static layers and the integer ports their quantizers, and joins those that share an encoding.
func (e *encoder) placeQuantizers() error {
	e.quantizers.byKey = map[quantizerKey]*quantizer{}
	static := e.LayersIn(plan.Static)
	for _, l := range static {
		var inputs []*quantizer
		for _, o := range l.Inputs {
			if o.Role == plan.ActivationRole {
				q := e.quantizers.claim(o.Use.Value(), l.Activation)
				q.adopt(qdq.Dequantizer(q.Value))
				o.Quantizer = q.Quantizer
				inputs = append(inputs, q)
			}
		}
		if l.Output.Required() {
			e.placeOutputs(l, inputs)
		}
	}
	if err := e.placePorts(); err != nil {
		return err
	}
	for _, l := range static {
		v := l.LastNode.Output(0)
		if l.Output != plan.Optional || e.quantizers.byKey[quantizerKey{v, l.Activation.Format.Type}] == nil {
			continue
		}
		// The layer asks for no quantizer on its result, but its rule has a say in one that is there.
		if q := e.quantizers.claim(v, l.Activation); v.SoleReader() != nil {
			l.Result = q.Quantizer
		}
	}
	for _, q := range e.quantizers.all {
		e.Quantizers = append(e.Quantizers, q.Quantizer)
	}
	return nil
}

func (e *encoder) placeOutputs(l *emit.Layer, inputs []*quantizer) {
	for _, v := range l.LastNode.Outputs() {
		if v == nil {
			continue
		}
		q := e.quantizers.claim(v, l.Activation)
		q.Produced = true
		q.adopt(qdq.SoleQuantizer(v))
		l.Result = cmp.Or(l.Result, q.Quantizer)
		switch {
		case q.Given:
		case l.Output == plan.Fixed:
			q.fixed, q.Params = true, l.Fixed
		case l.Output == plan.Shared:
			share(q, inputs, len(l.Inputs))
		}
	}
}

func (e *encoder) placePorts() error {
	values := e.model.ValuesByName()
	for _, end := range e.Plan.Boundary {
		if values[end.Name] == nil {
			return fmt.Errorf("the plan names %q, which the model lacks", end.Name)
		}
		q := e.quantizers.claim(values[end.Name], end.Activation)
		q.Produced = q.Produced || q.Value.Producer() == nil
		e.Ports = append(e.Ports, q.Quantizer)
	}
	return nil
}

// share joins an output to its inputs, unless one of several has fixed parameters, which might not cover the rest.
func share(output *quantizer, inputs []*quantizer, operands int) {
	if operands > 1 && slices.ContainsFunc(inputs, func(in *quantizer) bool { return in.leader().fixed }) {
		return
	}
	// A constant operand widens the output's range beyond that of the inputs.
	output.derived = len(inputs) == operands
	for _, in := range inputs {
		output.leader().shared = in.leader()
	}
}
