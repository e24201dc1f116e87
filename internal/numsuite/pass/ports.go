package pass

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/runner"
	"qtool/internal/tensor"
)

// counterparts returns the index in others of each value: by name, or by position when no name is shared.
// It is -1 for a value that has none.
func counterparts(values, others []*ir.Value) []int {
	indices := make([]int, len(values))
	for i, v := range values {
		indices[i] = slices.IndexFunc(others, func(o *ir.Value) bool { return o.Name == v.Name })
	}
	if len(values) == len(others) && !slices.ContainsFunc(indices, func(i int) bool { return i >= 0 }) {
		for i := range indices {
			indices[i] = i
		}
	}
	return indices
}

// Ports says which of the reference's inputs and outputs are which of the candidate's.
type Ports struct {
	Ref, cand *ir.Graph
	// Feeds has the reference's index for each of the candidate's inputs.
	Feeds []int
	// Outputs has the candidate's index for each of the reference's outputs, or -1.
	Outputs []int

	// The candidate's carrier is made for the first sample.
	candidate *ir.Model
	runner    runner.Runner
	once      sync.Once
	carrier   *dataset.Carrier
	err       error
}

// MatchPorts pairs the inputs and outputs of two graphs.
func MatchPorts(ref, cand *ir.Graph) (*Ports, error) {
	p := &Ports{Ref: ref, cand: cand, Feeds: counterparts(cand.Feeds(), ref.Feeds()), Outputs: counterparts(ref.Outputs(), cand.Outputs())}
	if i := slices.Index(p.Feeds, -1); i >= 0 {
		return nil, fmt.Errorf("the candidate has an input %q and the reference has not", cand.Feeds()[i].Name)
	}
	if !slices.ContainsFunc(p.Outputs, func(i int) bool { return i >= 0 }) {
		return nil, errors.New("the two models have no output in common")
	}
	return p, nil
}

// Feed turns the reference's inputs into the candidate's.
func (p *Ports) Feed(refFeed []*tensor.Tensor) []*tensor.Tensor {
	feed, inputs := make([]*tensor.Tensor, len(p.Feeds)), p.cand.Feeds()
	for i, from := range p.Feeds {
		feed[i] = refFeed[from]
		if want := inputs[i].Type.Elem; want.IsFloat() && feed[i].Type.IsFloat() || want.IsInteger() && feed[i].Type.IsInteger() {
			feed[i] = tensor.Cast(feed[i], want)
		}
	}
	return feed
}

// OwnFeed is Feed for a run of the whole candidate, which has its own recurrent state in place of the reference's.
func (p *Ports) OwnFeed(s *Sample) ([]*tensor.Tensor, error) {
	p.once.Do(func() { p.carrier, p.err = s.data.NewCarrier(s.Ctx, p.candidate, p.runner) })
	if p.err != nil {
		return nil, p.err
	}
	feed, err := p.carrier.Carry(s.data, s.position, s.Feed)
	if err != nil {
		return nil, err
	}
	return p.Feed(feed), nil
}

// AddConversions quantizes the inputs, and dequantizes the outputs, that are floats in the reference but
// integers in the candidate m.
func (p *Ports) AddConversions(m *ir.Model) {
	names := ir.NewNames(m)
	for i, v := range m.Graph.Feeds() {
		uses := v.Uses()
		j := slices.IndexFunc(uses, func(u ir.Use) bool { return qdq.IsDequantize(u.Node) && u.Node.Graph() == m.Graph })
		if want := p.Ref.Feeds()[p.Feeds[i]].Type.Elem; j >= 0 && want.IsFloat() && v.Type.Elem.IsInteger() {
			dq := uses[j].Node
			integers := names.Value(v.Name + "_integers")
			v.ReplaceUses(integers)
			q := ir.NewNode(integers.Name, "QuantizeLinear", []*ir.Value{v, dq.Input(1), dq.Input(2)}, []*ir.Value{integers}, dq.Attrs...)
			q.Domain, v.Type.Elem = dq.Domain, want
			m.Graph.InsertAfter(nil, q)
		}
	}
	outputs := slices.Clone(m.Graph.Outputs())
	for i, j := range p.Outputs {
		if j < 0 || !p.Ref.Outputs()[i].Type.Elem.IsFloat() || !qdq.IsQuantize(outputs[j].Producer()) {
			continue
		}
		integers, q := outputs[j], outputs[j].Producer()
		outputs[j], integers.Name = &ir.Value{Name: integers.Name}, names.Fresh(integers.Name+"_integers")
		dq := ir.NewNode(integers.Name, "DequantizeLinear", []*ir.Value{integers, q.Input(1), q.Input(2)}, outputs[j:j+1], ir.Int("axis", q.Int("axis", 1)))
		dq.Domain = q.Domain
		m.Graph.Append(dq)
	}
	m.Graph.SetOutputs(outputs...)
}

// MayBeFloat is false for a value that is known to hold something else.
func MayBeFloat(v *ir.Value) bool {
	return v.Type.Opaque == nil && (v.Type.Elem.IsFloat() || v.Type.Elem == tensor.Undefined)
}
