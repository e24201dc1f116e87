package match

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// LoggedSuffix follows the name of the reference's tensor in the name of a logger's output.
const LoggedSuffix = ":logged"

// WithLoggers returns copies of both models in which the result of each chosen layer is an extra output, under
// one name and in the reference's scale, so that they can be compared on the real target.
func WithLoggers(ref, cand *ir.Model, rules Rules, layers []Selector) (loggedRef, loggedCand *ir.Model, err error) {
	m, err := NewMatcher(pass.NewReference(ref), cand, true)
	if err != nil {
		return nil, nil, err
	}
	rules.MainGraphOnly = true
	m.Cut(rules, nil)
	chosen, err := m.Chosen(layers)
	if err != nil {
		return nil, nil, err
	}
	a, b := newEditor(ref), newEditor(cand)
	for _, l := range chosen {
		p := l.Out
		got := b.result(p, m.Cand)
		if got == nil || p.Origin != nil && p.Origin.Axis >= 0 && p.Ref.Type.Rank() < 0 {
			continue
		}
		_, back := Rescalings(p.Origin)
		a.expose(a.values[p.Ref.Name], p.Ref)
		b.expose(b.rescale(got, back, p.Ref.Type.Rank()), p.Ref)
	}
	return a.Model, b.Model, nil
}

// editor adds nodes to a copy of a model.
type editor struct {
	*ir.Model
	names *ir.Names
	// values are those that the model had, by name.
	values map[string]*ir.Value
}

func newEditor(m *ir.Model) *editor {
	m = m.Clone()
	m.Identify()
	return &editor{m, ir.NewNames(m), m.ValuesByName()}
}

// op adds a node at the end.
func (e *editor) op(op string, inputs ...*ir.Value) *ir.Value {
	n := ir.NewNode(e.names.Fresh(op), op, inputs, []*ir.Value{e.names.Value(op + "_output")})
	return e.Graph.Append(n).Output(0)
}

func (e *editor) constant(t *tensor.Tensor) *ir.Value {
	// Before IR version 4 every initializer had to be an input too.
	e.IRVersion = max(e.IRVersion, 4)
	return e.Graph.AddInitializer(e.names.Value("constant"), t)
}

// rescale applies r to a float32 value of the given rank.
func (e *editor) rescale(v *ir.Value, r *Rescaling, rank int) *ir.Value {
	if r == nil {
		return v
	}
	var shape []int
	if axes := -r.axis; len(r.scale) > 1 {
		if r.axis >= 0 {
			axes += rank
		}
		shape = append([]int{len(r.scale)}, slices.Repeat([]int{1}, axes-1)...)
	}
	v = e.op("Mul", v, e.constant(tensor.Of(r.scale, shape...)))
	return e.op("Add", v, e.constant(tensor.Of(r.shift, shape...)))
}

// result returns a pair's float value in the model as its tool wrote it, or nil. It reads integers through a
// DequantizeLinear of its own, which leaves the runtime free to fuse what it fused before.
func (e *editor) result(p *Pair, lowered *Side) *ir.Value {
	// A lookup in a table of integers has no quantizer after it.
	if dq := p.Cand.Producer(); e.values[p.Cand.Name] == nil && qdq.IsDequantize(dq) && len(lowered.floats(dq.Input(1))) == 1 {
		var inputs []*ir.Value
		for _, v := range dq.Inputs() {
			if v != nil && e.values[v.Name] != nil {
				inputs = append(inputs, e.values[v.Name])
			}
		}
		if len(inputs) == len(dq.Inputs()) {
			return e.op("DequantizeLinear", inputs...)
		}
	}
	q := p.Own
	if q == nil && e.values[p.Cand.Name] == nil {
		q = lowered.soleQuantizer(p.Cand)
	}
	if q == nil || e.values[q.Integers.Name] == nil {
		return e.values[p.Cand.Name]
	}
	zero := tensor.Cast(tensor.Scalar(q.Params().Zero), q.Encoding.Format.Type)
	v := e.op("DequantizeLinear", e.values[q.Integers.Name], e.constant(tensor.Scalar(q.Params().Scale)), e.constant(zero))
	if q.Encoding.Format.Type.Bits() != 8 {
		v.Producer().Domain = q.Integers.Producer().Domain
	}
	return v
}

// expose makes v a float32 output that is named after the reference's value.
func (e *editor) expose(v, ref *ir.Value) {
	out := e.op("Cast", v)
	out.Producer().SetAttr(ir.Int("to", int(tensor.Float32)))
	out.Name, out.Type = e.names.Fresh(ref.Name+LoggedSuffix), ir.Type{Elem: tensor.Float32}
	if rank := ref.Type.Rank(); rank >= 0 {
		out.Type.Shape = slices.Repeat([]ir.Dim{{Size: -1}}, rank)
	}
	e.Graph.SetOutputs(append(slices.Clone(e.Graph.Outputs()), out)...)
}
