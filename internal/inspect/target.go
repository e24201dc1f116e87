package inspect

import (
	"cmp"
	"slices"
	"strings"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// Target is what a backend will make of a quantized model.
type Target struct {
	Backend string `json:"backend"`
	// Nodes leaves out Q/DQ and arithmetic on shapes.
	Nodes []Verdict `json:"nodes"`
	Traps []Trap    `json:"traps"`
}

// Runs says how a target computes a node.
type Runs string

// The ways in which a node runs.
const (
	OnIntegers Runs = "integer"
	// WeightOnly reads integer weights and float activations.
	WeightOnly Runs = "weight-only"
	// Fused is a part of the integer node before it.
	Fused Runs = "fused"
	// Fallback runs in float, though the model quantizes its operands.
	Fallback Runs = "fallback"
	InFloat  Runs = "float"
	Refused  Runs = "refused"
)

// Verdict is the fate of one node.
type Verdict struct {
	Name   string `json:"name"`
	Op     string `json:"op"`
	Runs   Runs   `json:"runs"`
	Reason string `json:"reason"`
}

// judge follows a backend's rules through a model.
type judge struct {
	*backend.Backend
	opset   int
	matcher *backend.Matcher
	// patterns lists the units by the operator at their root.
	patterns map[string][]*backend.Pattern
	// settled holds the verdicts on nodes that an earlier node takes in.
	settled map[*ir.Node]Verdict
	traps   []Trap
}

// Judge predicts how a backend runs a quantized model. It does not change m.
func Judge(m *ir.Model, b *backend.Backend) (*Target, error) {
	m, err := simplified(m, rewrite.FoldConstants, skipCopies)
	if err != nil {
		return nil, err
	}
	j := &judge{Backend: b, opset: m.Opsets.Version(""), patterns: map[string][]*backend.Pattern{}, settled: map[*ir.Node]Verdict{}, traps: []Trap{}}
	j.matcher = backend.NewMatcher(m)
	for _, p := range slices.Concat(b.Patterns, b.Runtime.Patterns) {
		// An integer Gather is written as such, and no DequantizeLinear stands for it.
		if p.Quantize != backend.Never && p.Lower != plan.IntegerGather {
			for _, op := range p.RootOps() {
				j.patterns[op] = append(j.patterns[op], &p)
			}
		}
	}
	j.checkInputs(m.Graph)
	t := &Target{Backend: b.Name, Nodes: []Verdict{}}
	for n := range m.Nodes() {
		j.checkNode(n)
		if v := j.verdict(n); v.Runs != "" {
			v.Name, v.Op = n.Name, n.FullOp()
			t.Nodes = append(t.Nodes, v)
		}
	}
	t.Traps = j.traps
	return t, nil
}

// skipCopies reads past the nodes that every runtime drops when it loads a model.
func skipCopies(c *rewrite.Context) error {
	for n := range c.Model.Nodes() {
		if n.Is("Identity", "Dropout") && n.Input(0) != nil && n.Output(0) != nil {
			n.Output(0).ReplaceUses(n.Input(0))
		}
	}
	return nil
}

// verdict has no Runs for a node that is not worth listing.
func (j *judge) verdict(n *ir.Node) Verdict {
	if v, ok := j.settled[n]; ok {
		return v
	}
	if why := j.refusal(n); why != "" {
		return Verdict{Runs: Refused, Reason: why}
	}
	switch {
	case qdq.IsConversion(n) || n.Input(0) == nil || n.Output(0) == nil || n.Is("Shape", "Size") || n.Subgraphs() != nil:
		return Verdict{}
	case n.Is("Cast") && (n.Input(0).Type.Elem.IsHalf() || n.Output(0).Type.Elem.IsHalf()):
		// Like Q and DQ, it only joins two types.
		return Verdict{}
	case qdq.IsIntegerOperator(n) || qdq.IsWeightOnlyOperator(n):
		return j.operatorForm(n)
	case isNarrowInteger(n.Input(0).Type.Elem) && isNarrowInteger(n.Output(0).Type.Elem):
		return Verdict{Runs: OnIntegers, Reason: "it reads and writes integers"}
	case !slices.ContainsFunc(slices.Concat(n.Inputs(), n.Outputs()), mayBeFloat):
		return Verdict{}
	}
	return j.unitVerdict(j.unitAt(n))
}

func isNarrowInteger(t tensor.DType) bool { return t.IsInteger() && t.Bits() <= 16 }

func mayBeFloat(v *ir.Value) bool {
	return v != nil && (v.Type.Elem.IsFloat() || v.Type.Elem == tensor.Undefined)
}

func (j *judge) unitVerdict(u *unit) Verdict {
	if !slices.ContainsFunc(u.inputs, func(g *encoded) bool { return g != nil }) {
		return Verdict{Runs: InFloat, Reason: "no input is quantized"}
	}
	if w := u.input(1); w != nil && w.Block > 0 {
		return j.blockedVerdict(u)
	}
	if u.add != nil && u.input(0) != nil && j.Runtime.MergeLosesIntegers(u.root.Input(0).Type.Rank(), j.opset) {
		return Verdict{Runs: Fallback, Reason: "with the Add after it this becomes a Gemm behind a Reshape, which in this opset is float"}
	}
	best := objection{stageOperator, "the target has no integer form of this operator"}
	for _, p := range j.patterns[u.op()] {
		o := j.objectionTo(u, p)
		if o == nil {
			j.accept(u, p)
			return Verdict{Runs: OnIntegers, Reason: "as " + u.describe()}
		}
		if o.stage > best.stage {
			best = *o
		}
	}
	j.checkFloatProduct(u)
	if u.add != nil {
		best.why = "with the Add after it this becomes a Gemm, and " + best.why
	}
	// A float node must read a dequantized activation somewhere. That is a loss only if more is quantized around it.
	weighted := u.input(1) != nil && u.input(1).constant != nil
	if weighted || u.exit.encoding != nil && u.input(0) != nil || best.stage > stageInputs && opinfo.Is(u.root, opinfo.Convolution, opinfo.MatrixProduct) {
		return Verdict{Runs: Fallback, Reason: best.why}
	}
	return Verdict{Runs: InFloat, Reason: best.why}
}

// accept settles the nodes that an integer unit takes in, and looks for its traps.
func (j *judge) accept(u *unit, p *backend.Pattern) {
	fused := Verdict{Runs: Fused, Reason: "part of the integer node before it"}
	for _, n := range []*ir.Node{u.add, u.exit.clamp} {
		if n != nil {
			j.settled[n] = fused
		}
	}
	j.checkUnit(u, p)
	if p.Output != plan.None {
		return
	}
	// With no quantizer on the root's output, the rest of a pattern runs in the same kernel.
	if m := j.matcher.From(u.root, j.patterns[u.op()]); m != nil {
		for _, n := range m.Nodes[slices.Index(m.Nodes, u.root)+1:] {
			j.settled[n] = fused
		}
	}
}

// describe names a unit's types, as in "uint8 x int8".
func (u *unit) describe() string {
	var types []string
	for _, g := range u.inputs[:min(len(u.inputs), 2)] {
		if g != nil {
			types = append(types, cmp.Or(g.runs, g.Format.Type).String())
		}
	}
	return strings.Join(slices.Compact(types), " x ")
}
