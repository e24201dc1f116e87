package match

import (
	"errors"
	"slices"
	"strings"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// weight is a node's weight as a matrix with a row for each output channel.
type weight struct {
	values   []float32
	channels int
	// groups splits the channels, and each row reads inputs channels of its own group.
	groups, inputs int
	elem           tensor.DType
	granularity    quant.Granularity
}

func (w *weight) row(c int) []float32 {
	n := len(w.values) / w.channels
	return w.values[c*n : (c+1)*n]
}

func (w *weight) fits(other *weight) bool {
	return w.channels == other.channels && len(w.values) == len(other.values)
}

var errWeightForm = errors.New("the weight has a form that cannot be compared")

// weightOf reads and dequantizes the weight of a node for which IsWeighted holds.
func (s *Side) weightOf(n *ir.Node) (*weight, error) {
	switch n.Op {
	case "MatMulNBits":
		return s.packedWeight(n)
	case "Gather", "GatherBlockQuantized":
		return s.tableOf(n)
	}
	t, err := s.Constant(n.Input(1))
	if err != nil {
		return nil, err
	}
	if t.Rank() < 2 || t.Len() == 0 || !t.Type.IsFloat() {
		return nil, errWeightForm
	}
	w := &weight{groups: n.Int("group", 1)}
	w.elem, w.granularity = s.storage(n.Input(1))
	if axis := (opinfo.ChannelAxis(unfused(n)) + t.Rank()) % t.Rank(); axis > 0 {
		if t, err = s.moveToFront(t, axis); err != nil {
			return nil, err
		}
	}
	w.values, w.channels, w.inputs = t.Floats(), t.Shape[0], t.Shape[1]
	return w, nil
}

// unfused returns a node with the attributes of n, and its operator without ONNX Runtime's fused activation.
func unfused(n *ir.Node) *ir.Node {
	return ir.NewNode(n.Name, strings.TrimPrefix(n.Op, "Fused"), nil, nil, n.Attrs...)
}

func (s *Side) moveToFront(t *tensor.Tensor, axis int) (*tensor.Tensor, error) {
	perm := []int{axis}
	for a := range t.Rank() {
		if a != axis {
			perm = append(perm, a)
		}
	}
	n := ir.NewNode("", "Transpose", []*ir.Value{{}}, []*ir.Value{{}}, ir.Ints("perm", perm...))
	results, err := engine.Evaluate(s.Model, n, []*tensor.Tensor{t})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// storage says how a static value is stored.
func (s *Side) storage(v *ir.Value) (elem tensor.DType, granularity quant.Granularity) {
	for n := v.Producer(); n != nil && n.Input(0) != nil; n = v.Producer() {
		if v = n.Input(0); qdq.IsDequantize(n) {
			return v.Type.Elem, s.granularity(n)
		}
	}
	return v.Type.Elem, ""
}

func (s *Side) granularity(dq *ir.Node) quant.Granularity {
	q := s.read(dq)
	// The scales of a table's rows are looked up during the run.
	if !q.KnownScale && q.Granularity == quant.PerTensor {
		return quant.PerChannel
	}
	return q.Granularity
}

// packedWeight unpacks the weight of a MatMulNBits.
func (s *Side) packedWeight(n *ir.Node) (*weight, error) {
	inputs, channels, bits, block := n.Int("K", 0), n.Int("N", 0), n.Int("bits", 4), n.Int("block_size", 0)
	packed, err := s.Constant(n.Input(1))
	if err != nil || min(inputs, channels, block) <= 0 || bits != 2 && bits != 4 && bits != 8 || n.Input(4) != nil {
		return nil, errWeightForm
	}
	blocks := (inputs + block - 1) / block
	scales, zeros := s.floats(n.Input(2)), s.floats(n.Input(3))
	if len(scales) != channels*blocks || len(packed.Bytes) != len(scales)*block*bits/8 {
		return nil, errWeightForm
	}
	field := func(b byte, i int) float32 { return float32(b >> (i * bits % 8) & (1<<bits - 1)) }
	w := &weight{values: make([]float32, channels*inputs), channels: channels, groups: 1, inputs: inputs, granularity: quant.PerBlock}
	w.elem = map[int]tensor.DType{2: tensor.Uint2, 4: tensor.Uint4, 8: tensor.Uint8}[bits]
	for i, scale := range scales {
		c, b := i/blocks, i%blocks
		zero := float32(int(1) << (bits - 1))
		if zeros != nil && n.Input(3).Type.Elem.IsFloat() {
			zero = zeros[i]
		} else if zeros != nil {
			zero = field(byte(zeros[c*(len(zeros)/channels)+b*bits/8]), b)
		}
		bytes, row := packed.Bytes[i*block*bits/8:], w.row(c)[b*block:]
		for k := range min(block, len(row)) {
			row[k] = (field(bytes[k*bits/8], k) - zero) * scale
		}
	}
	return w, nil
}

// tableOf reads a lookup table. One of integers is dequantized by looking up all its rows.
func (s *Side) tableOf(n *ir.Node) (*weight, error) {
	t, err := s.Constant(n.Input(0))
	if err != nil || t.Rank() != 2 || t.Len() == 0 {
		return nil, errWeightForm
	}
	w := &weight{channels: t.Shape[0], groups: 1}
	if w.elem, w.granularity = s.storage(n.Input(0)); !t.Type.IsFloat() {
		if t, w.granularity, err = s.lookUpAll(n, w.channels); err != nil {
			return nil, err
		}
	}
	w.values, w.inputs = t.Floats(), t.Len()/w.channels
	return w, nil
}

// lookUpAll runs an integer lookup, and the nodes that scale its result, on every index.
func (s *Side) lookUpAll(lookup *ir.Node, rows int) (t *tensor.Tensor, granularity quant.Granularity, err error) {
	last := lookup
	granularity = quant.PerBlock
	for !last.Output(0).Type.Elem.IsFloat() || last.Is("Cast") {
		if last = last.Output(0).SoleReader(); !qdq.IsDequantize(last) && !last.Is("Cast", "Sub", "Mul") {
			return nil, "", errWeightForm
		}
		if granularity = quant.PerChannel; qdq.IsDequantize(last) {
			granularity = s.granularity(last)
		}
	}
	// Rows that were padded to whole blocks are cut back.
	if cut := last.Output(0).SoleReader(); lookup.Op == "GatherBlockQuantized" && cut.Is("Slice") && slices.Equal(cut.Sources, lookup.Sources) {
		last = cut
	}
	part := *s.Model
	part.Graph = lookup.Graph()
	plan, err := engine.Compile(&part, engine.Options{Inputs: []*ir.Value{lookup.Input(1)}, Outputs: last.Outputs()})
	if err != nil {
		return nil, "", err
	}
	indices := make([]int64, rows)
	for i := range indices {
		indices[i] = int64(i)
	}
	results, err := plan.NewWorker().Run([]*tensor.Tensor{tensor.Of(indices, 1, rows)}, nil)
	if err != nil {
		return nil, "", err
	}
	return results[0], granularity, nil
}

// WeightPair is a layer's weight in both models. Scales that were folded into either are applied to both.
type WeightPair struct {
	Channels, Elements int
	// Type and Granularity say how the candidate stores it. Granularity is empty for floats.
	Type        tensor.DType
	Granularity quant.Granularity

	want, got           *weight
	wantGains, gotGains *gains
}

// WeightsOf returns nil when the layer has no weight in both models that can be compared.
func (m *Matcher) WeightsOf(l *Layer) *WeightPair {
	if !m.ref.IsWeighted(l.Root) || !m.Cand.IsWeighted(l.CandRoot) {
		return nil
	}
	want, errWant := m.ref.weightOf(l.Root)
	got, errGot := m.Cand.weightOf(l.CandRoot)
	if errWant != nil || errGot != nil || !want.fits(got) {
		return nil
	}
	wantGains := m.ref.gainsAround(l.Root, l.refNodes)
	gotGains := m.Cand.gainsAround(l.CandRoot, l.candNodes)
	gotGains.undo(l)
	if !wantGains.fit(want) || !gotGains.fit(got) {
		return nil
	}
	return &WeightPair{want.channels, len(want.values), got.elem, got.granularity, want, got, wantGains, gotGains}
}

// EachChannel visits the weights of each output channel, which are valid only during the call.
func (p *WeightPair) EachChannel(visit func(channel int, want, got []float32)) {
	var want, got []float32
	for c := range p.Channels {
		want, got = p.wantGains.apply(want[:0], p.want, c), p.gotGains.apply(got[:0], p.got, c)
		visit(c, want, got)
	}
}

// Storage says how the candidate stores a layer's weight. The granularity is empty for floats, and without a weight.
func (m *Matcher) Storage(l *Layer) (tensor.DType, quant.Granularity) {
	if !m.Cand.IsWeighted(l.CandRoot) {
		return tensor.Undefined, ""
	}
	w, err := m.Cand.weightOf(l.CandRoot)
	if err != nil {
		return tensor.Undefined, ""
	}
	return w.elem, w.granularity
}
