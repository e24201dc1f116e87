package inspect

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// unit is a node with the quantization around it, as the target sees it once it has loaded the model.
type unit struct {
	root *ir.Node
	// add is the Add that the target merges into a MatMul as its bias.
	add *ir.Node
	// values are the operands, and inputs their encodings, nil for floats.
	values []*ir.Value
	inputs []*encoded
	exit   exit
	// rounded marks a float weight that the target quantizes by itself.
	rounded bool
}

func (u *unit) op() string {
	if u.add != nil {
		return "Gemm"
	}
	return u.root.FullOp()
}

func (u *unit) input(i int) *encoded {
	if i >= len(u.inputs) {
		return nil
	}
	return u.inputs[i]
}

// weightShape returns the shape of a constant second operand, or nil.
func (u *unit) weightShape() []int {
	if w := u.input(1); w != nil && w.constant != nil {
		return w.constant.Shape
	}
	return nil
}

func (j *judge) unitAt(n *ir.Node) *unit {
	u := &unit{root: n, values: n.Inputs(), exit: j.leaving(n.Output(0))}
	if add, bias := j.mergedBias(n); add != nil {
		u.add, u.values, u.exit = add, append(slices.Clip(u.values), bias), j.leaving(add.Output(0))
	}
	for _, v := range u.values {
		u.inputs = append(u.inputs, j.arriving(v))
	}
	if j.movesAcross(n) {
		j.carry(u)
	}
	// The target rounds the weights of the operators that take a bias.
	weighted := (opinfo.Of(n).Bias > 0 || u.add != nil) && n.Input(1).IsConst()
	if slices.Contains(j.Workarounds, plan.ShieldFloatLayers) && weighted && u.inputs[0] != nil && u.exit.encoding != nil {
		u.rounded = true
		rounded := qdq.Quantized{Encoding: quant.NewFormat(tensor.Int8, false).PerTensor().With(quant.Params{}), KnownZero: true}
		u.inputs[1] = &encoded{Quantized: rounded, runs: tensor.Int8, constant: n.Input(1).Const}
	}
	return u
}

// carry gives a node that only moves values the encoding of its one quantized side on the other side too.
func (j *judge) carry(u *unit) {
	switch in, out := u.inputs[0], u.exit.encoding; {
	case in != nil && out == nil && !u.exit.shared:
		u.exit.encoding = j.arriving(u.root.Output(0))
	case in == nil && out != nil && out.Fixed() && u.exit.clamp == nil && !u.root.Is("Concat"):
		u.inputs[0] = j.asRun(*out, true)
	}
}

// mergedBias returns the Add that turns a MatMul into a Gemm, and its other operand.
func (j *judge) mergedBias(n *ir.Node) (*ir.Node, *ir.Value) {
	add := n.Output(0).SoleReader()
	if !j.Runtime.MergesBias || !n.Is("MatMul") || !add.Is("Add") || n.Input(1) == nil || add.Output(0) == nil {
		return nil, nil
	}
	bias := add.Input(0)
	if bias == n.Output(0) {
		bias = add.Input(1)
	}
	x, w := n.Input(0).Type, n.Input(1).Type
	if bias == nil || w.Rank() != 2 || x.Rank() < 2 || x.Rank() > 2 && !hasFixedShape(x) {
		return nil, nil
	}
	shape := bias.Type.Shape
	if len(shape) == 1 && shape[0].Size == w.Shape[1].Size || len(shape) == 2 && x.Rank() == 2 {
		return add, bias
	}
	return nil, nil
}

func hasFixedShape(t ir.Type) bool {
	_, known := t.Sizes()
	return known
}

// The stages at which a unit can miss a pattern. The pattern that it gets furthest with gives the reason.
const (
	stageOperator = iota
	stageInputs
	stageConditions
	stageOutput
	stageTypes
	stageParameters
)

type objection struct {
	stage int
	why   string
}

func object(stage int, format string, args ...any) *objection {
	return &objection{stage, fmt.Sprintf(format, args...)}
}

// operands are a unit's encodings by their role in a pattern.
type operands struct {
	activations  []*encoded
	weight, bias *encoded
	floatBias    bool
}

func (u *unit) bind(p *backend.Pattern) (o operands, missing *objection) {
	for i, v := range u.values {
		role, g := p.Role(i), u.inputs[i]
		if role == backend.Activation && u.isConstant(i) {
			role = p.ConstantRole()
		}
		switch {
		case role == backend.Ignored || v == nil:
		case role == backend.Bias:
			o.bias, o.floatBias = g, g == nil
		case g == nil && p.Role(i) == backend.Weight && v.IsConst():
			return o, object(stageInputs, "its weight is not quantized")
		case g == nil:
			return o, object(stageInputs, "its input %d is not quantized", i)
		case role == backend.Weight:
			o.weight = g
		default:
			o.activations = append(o.activations, g)
		}
	}
	return o, nil
}

// objectionTo returns why the target does not run u as the pattern, or nil if it does.
func (j *judge) objectionTo(u *unit, p *backend.Pattern) *objection {
	o, missing := u.bind(p)
	if missing != nil {
		return missing
	}
	if need := p.When.Unmet(u.root, j.opset, u.weightShape()); need != "" {
		return object(stageConditions, "its integer form needs %s", need)
	}
	output := p.OutputFor(u.tensorInputs())
	if u.exit.encoding == nil && (output.Required() || output == plan.Optional && u.exit.shared) {
		return object(stageOutput, "%s", u.exit.why)
	}
	sides := o.activations
	if output != plan.None && u.exit.encoding != nil {
		sides = append(slices.Clip(sides), u.exit.encoding)
	}
	types, mismatch := j.typesFor(p, sides, o.weight)
	if mismatch != nil {
		return mismatch
	}
	if j.Halves.Emulated && output != plan.Shared && len(o.activations) > 0 && u.root.Output(0).Type.Elem.IsHalf() {
		return object(stageParameters, "its scales are %s, and the target's integer kernels take only float32", u.root.Output(0).Type.Elem)
	}
	if why := cmp.Or(j.biasFault(u, o, types), j.encodingFault(u, sides, o.weight, types), outputFault(p, output, sides)); why != "" {
		return object(stageParameters, "%s", why)
	}
	return nil
}

// isConstant looks through the quantizer of operand i.
func (u *unit) isConstant(i int) bool {
	return u.values[i].IsConst() || u.inputs[i] != nil && u.inputs[i].constant != nil
}

func (u *unit) tensorInputs() (count int) {
	for i, v := range u.values {
		if v != nil && !u.isConstant(i) {
			count++
		}
	}
	return count
}

// typesFor picks the pattern's combination for the activations on all sides of a unit, and its weight.
func (j *judge) typesFor(p *backend.Pattern, sides []*encoded, weight *encoded) (*backend.Types, *objection) {
	var fitting []*backend.Types
	for _, t := range p.Combinations {
		differs := slices.ContainsFunc(sides, func(g *encoded) bool { return g.runs != t.Activation.Type })
		if !t.Emulated && !differs && (weight == nil || weight.runs == t.Weight.Type) {
			fitting = append(fitting, t)
		}
	}
	if len(fitting) > 0 {
		return fitting[max(slices.IndexFunc(fitting, func(t *backend.Types) bool { return allowsScales(t, weight) }), 0)], nil
	}
	var found []tensor.DType
	for _, g := range sides {
		if j.Runtime.ConvertsInt8 && g.runs == tensor.Int8 && g.constant == nil {
			return nil, object(stageTypes, "an int8 activation beside it has several readers, so it is not rewritten as uint8")
		}
		if !slices.Contains(found, g.runs) {
			found = append(found, g.runs)
		}
	}
	switch {
	case len(found) > 1:
		return nil, object(stageTypes, "it mixes %s and %s", found[0], found[1])
	case weight == nil && len(found) > 0:
		return nil, object(stageTypes, "the target has no %s form of it", found[0])
	case len(found) > 0:
		return nil, object(stageTypes, "the target has no form of it for %s activations and %s weights", found[0], weight.runs)
	}
	return nil, object(stageTypes, "the target has no form of it for these types")
}

func allowsScales(t *backend.Types, weight *encoded) bool {
	return weight == nil || weight.perTensor() || slices.Contains(t.Weight.Granularity, quant.PerChannel)
}

// quantizesBias reports whether the target itself quantizes the unit's float bias when it loads the model.
func (j *judge) quantizesBias(u *unit) bool {
	return slices.Contains(j.Workarounds, plan.ShieldFloatLayers) && u.exit.encoding != nil && u.values[len(u.values)-1].IsConst()
}

func (j *judge) biasFault(u *unit, o operands, t *backend.Types) string {
	switch {
	case j.Runtime.AnyBias:
	case o.floatBias && t.Bias.IsInteger() && !j.quantizesBias(u):
		return "its bias is not int32 behind a DequantizeLinear"
	case o.bias != nil && !t.Bias.IsInteger():
		return "its bias is not float"
	case o.bias != nil && o.bias.Format.Type != t.Bias:
		return fmt.Sprintf("its bias is %s, not %s", o.bias.Format.Type, t.Bias)
	case j.Runtime.ChecksBiasScale:
		return biasScaleFault(u.root, o)
	}
	return ""
}

// encodingFault checks granularity and symmetry. What a target lists as a trap, it fuses without a look.
func (j *judge) encodingFault(u *unit, sides []*encoded, weight *encoded, t *backend.Types) string {
	lopsided := func(g *encoded, allowed backend.Integers) bool {
		return j.Runtime.NeedsSymmetry && g != nil && g.Format.Type.IsSigned() && !slices.Contains(allowed.Symmetric, false) && !g.Symmetric()
	}
	for _, g := range sides {
		if !g.perTensor() && (g.constant == nil || !j.Runtime.Has(backend.AxisConstant)) {
			return "an activation has more than one scale"
		}
		if lopsided(g, t.Activation) || !g.Symmetric() && slices.Contains(j.Runtime.NoZeroPoints, u.op()) {
			return "an activation's zero point is not 0"
		}
	}
	switch {
	case !allowsScales(t, weight):
		return "its weight has more than one scale"
	case lopsided(weight, t.Weight.Integers):
		return "its weight's zero point is not 0"
	case !j.Runtime.Has(backend.WeightAxis):
		return axisFault(u.root, weight)
	}
	return ""
}

func axisFault(n *ir.Node, weight *encoded) string {
	if weight == nil || weight.constant == nil || weight.perTensor() {
		return ""
	}
	if want := opinfo.WeightLayout(n, weight.constant.Shape).Axis; want >= 0 && want != weight.Axis {
		return fmt.Sprintf("its weight's scales lie along axis %d, not %d", weight.Axis, want)
	}
	return ""
}

// outputFault checks an output that has to have certain parameters; it is the last of the sides.
func outputFault(p *backend.Pattern, output plan.Output, sides []*encoded) string {
	if output != plan.Shared && output != plan.Fixed {
		return ""
	}
	out := sides[len(sides)-1]
	if output == plan.Shared && slices.ContainsFunc(sides, func(g *encoded) bool { return !g.SameAs(out.Quantized) }) {
		return "its input and output differ in scale or zero point"
	}
	if want := p.Fixed[out.Format.Type]; output == plan.Fixed && (!out.Fixed() || backend.Params(out.Channel(0)) != want) {
		return fmt.Sprintf("its output does not have scale %v and zero point %d", want.Scale, want.Zero)
	}
	return ""
}

func isPlainGemm(n *ir.Node) bool {
	return n.Is("Gemm") && n.Int("transA", 0) == 0 && n.Int("transB", 0) == 0
}

// blockedVerdict judges a unit whose weight is quantized in blocks.
func (j *judge) blockedVerdict(u *unit) Verdict {
	w, blocks := u.inputs[1], j.Runtime.BlockedWeights
	why := ""
	switch {
	case blocks.Min == 0:
		listed := slices.ContainsFunc(j.Types, func(t backend.Types) bool {
			return t.Mode == plan.WeightOnly && t.Weight.Type == w.Format.Type && slices.Contains(t.Weight.BlockSizes, w.Block)
		})
		whole := slices.ContainsFunc(j.Types, func(t backend.Types) bool { return t.Weight.WholeBlocks })
		if shape := u.weightShape(); whole && w.Axis >= 0 && w.Axis < len(shape) && shape[w.Axis]%w.Block != 0 {
			j.report(blockSize, u.root.Name, Wrong, "blocks of %d do not divide %d channels, so the target misreads or refuses them", w.Block, shape[w.Axis])
		}
		if !listed {
			why = fmt.Sprintf("the target has no %s weights in blocks of %d", w.Format.Type, w.Block)
		}
	case !u.root.Is("MatMul") && (!blocks.Gemm || !isPlainGemm(u.root)):
		why = "the target has no form of it for weights in blocks"
	case u.add != nil && !blocks.Gemm:
		why = "with the Add after it this becomes a Gemm, which has no form for weights in blocks"
	case w.Format.Type.Bits() != 4 || w.constant == nil || w.constant.Rank() != 2 || w.Axis != 0:
		why = "its blocks are not 4-bit, along axis 0 of a constant matrix"
	case w.Block < blocks.Min || bits.OnesCount(uint(w.Block)) != 1:
		why = fmt.Sprintf("its block size is not a power of two of at least %d", blocks.Min)
	}
	if why != "" {
		return Verdict{Runs: Fallback, Reason: why}
	}
	j.checkBlockSize(u.root, w.Block)
	if x := u.input(0); x != nil && x.Block == w.Block && x.Format.Type == w.Format.Type {
		return Verdict{Runs: OnIntegers, Reason: fmt.Sprintf("as %s in blocks of %d", w.Format.Type, w.Block)}
	}
	return Verdict{Runs: WeightOnly, Reason: fmt.Sprintf("with %s weights in blocks of %d", w.Format.Type, w.Block)}
}
