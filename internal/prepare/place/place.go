// Package place divides a model into layers by a backend's patterns, and decides how each is quantized, or why not.
package place

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// layer is a match with the decision on it.
type layer struct {
	*backend.Match
	planned plan.Layer
	// optional is set on a quantized layer that its neighbours may yet send back to float.
	optional bool
}

func (l *layer) weighted() bool { return len(l.Weights) > 0 }

// placer decides how each layer of one model is quantized.
type placer struct {
	main *ir.Graph
	// calibrates is set when the recipe needs statistics whatever its rules say.
	calibrates bool
	// hasBudget is set when every bit counts, so that scales take 16 where they can.
	hasBudget bool
	opset     int
	// layerOf holds the layer of each node, and unmatched says why a root has no pattern.
	layerOf   map[*ir.Node]*layer
	unmatched map[*ir.Node]string
	backend   *backend.Backend
	selector  *recipe.Selector
	fragile   map[*ir.Node]string
	// writesSound holds the last products before a waveform.
	writesSound []*ir.Node
	// spectral holds the nodes that compute a spectrum, and unreachable those that calibration cannot get to.
	spectral    map[*ir.Node]bool
	unreachable map[*ir.Node]*ir.Node
	// refused lists, for each choice that the backend cannot honour, the layers that it was made for.
	refused  map[string][]string
	refusals []string
	// tables are the weights that lookups read.
	tables []ir.Use
	// uncovered is why the recipe's mode cannot take some layer with a weight.
	uncovered string
}

// Plan makes the plan for a model that has been rewritten. It does not change the model.
func Plan(m *ir.Model, b *backend.Backend, r *recipe.Recipe) (*plan.Plan, error) {
	return PlanAround(nil, m, b, r)
}

// PlanAround is Plan where calibration cannot get to some nodes: see engine.Unreachable.
func PlanAround(unreachable map[*ir.Node]*ir.Node, m *ir.Model, b *backend.Backend, r *recipe.Recipe) (*plan.Plan, error) {
	p := &placer{
		unreachable: unreachable, hasBudget: r.BitsPerWeight > 0,
		opset: m.Opsets.Version(""), calibrates: r.Calibrates(), backend: b, selector: r.Selector(),
		main: m.Graph, layerOf: map[*ir.Node]*layer{}, unmatched: map[*ir.Node]string{}, refused: map[string][]string{},
	}
	nodes := slices.Collect(m.Nodes())
	if recipe.On(r.Steps.Fragile) {
		p.fragile, p.spectral = findFragile(nodes), findSpectra(nodes)
		for _, v := range m.Graph.Outputs() {
			p.writesSound = append(p.writesSound, opinfo.WaveformWriters(v)...)
		}
	}
	layers := p.divide(m, nodes)
	p.tables = findTables(layers)
	for _, l := range layers {
		p.decide(l)
	}
	settle(layers, p.layerOf)
	for _, l := range layers {
		if l.optional && l.planned.Mode == plan.Float {
			p.store(l, p.selector.Choose(l.Root, l.Nodes...))
		}
	}
	p.shareWeights(m, layers)

	result := &plan.Plan{Version: plan.Version, Backend: b.Name, Forms: b.Formats, Workarounds: b.Workarounds, Storage: b.Storage != nil}
	for _, l := range layers {
		result.Layers = append(result.Layers, l.planned)
	}
	for _, problem := range p.refusals {
		result.Warnings = append(result.Warnings, fmt.Sprintf("%s (%s)", problem, text.Some(p.refused[problem], 3)))
	}
	problems := append(slices.Clip(result.Warnings), p.uncovered)
	if problems[0] != "" && !slices.ContainsFunc(layers, func(l *layer) bool { return l.planned.Mode != plan.Float }) {
		return nil, fmt.Errorf("nothing can be quantized: %s", problems[0])
	}
	planRemainder(result, b, r)
	result.Boundary = boundary(m, r)
	result.Observed = observed(m, layers, result.Boundary)
	return result, nil
}

// divide puts every node in one layer, and returns the layers in the order of their last nodes.
func (p *placer) divide(m *ir.Model, nodes []*ir.Node) []*layer {
	matcher := backend.NewMatcher(m)
	for g := range m.Graphs() {
		for _, group := range rewrite.Composites(g) {
			p.unmatched[matcher.Keep(group...).Root] = "a normalisation or activation that is written out stays whole"
		}
	}
	matcher.MatchAll(nodes, p.backend.Patterns)
	var layers []*layer
	for _, n := range nodes {
		match := matcher.Of(n)
		if match == nil {
			match = matcher.Keep(n)
			p.unmatched[n] = matcher.Unmet(n)
		}
		if match.Last() != n {
			continue
		}
		l := &layer{Match: match}
		layers = append(layers, l)
		for _, member := range match.Nodes {
			p.layerOf[member] = l
		}
	}
	return layers
}

func (p *placer) decide(l *layer) {
	source := l.Root.Root()
	l.planned = plan.Layer{Handle: source.Handle, Name: source.Name, Op: source.Op, Root: l.Root.Name, Mode: plan.Float}
	for _, n := range l.Nodes {
		l.planned.Nodes = append(l.planned.Nodes, n.Name)
	}
	choice := p.selector.Choose(l.Root, l.Nodes...)
	if choice.Float != nil && *choice.Float || slices.ContainsFunc(l.Nodes, p.selector.Kept) {
		l.planned.Reason, l.planned.Excluded = cmp.Or(choice.Reason, "excluded"), true
		return
	}
	if choice.Mode == plan.Float {
		l.planned.Reason = "the recipe does not quantize it"
		return
	}
	if l.planned.Reason = p.obstacle(l, choice); l.planned.Reason != "" {
		return
	}
	if p.barrier(l) != nil && cmp.Or(choice.Mode, plan.Static) == plan.Static {
		choice = p.withoutRanges(l, choice)
		if cmp.Or(choice.Mode, plan.Static) == plan.Static {
			l.planned.Reason = fmt.Sprintf("calibration cannot get past %s", p.barrier(l))
			return
		}
	}
	l.optional = l.Pattern.Quantize == backend.Between && !choice.Insisted
	choice.Settings = p.sparingTables(l, choice.Settings)
	types, problem := p.chooseTypes(l, choice.Settings)
	if types == nil {
		l.planned.Reason = problem
		if !covers(l, choice.Mode) && p.offersStorage(choice) && l.weighted() {
			// A weight too small to store is not worth a warning.
			p.store(l, choice)
			p.uncovered = problem
			return
		}
		if !l.optional && !onlyFloats(l.Pattern) && (l.weighted() || choice.Mode == "" || choice.Mode == plan.Static) {
			p.refuse(l, problem+", so these layers stay float")
		}
		return
	}
	if types.Mode == plan.Static && l.Root.Graph() != p.main && p.backend.Runtime.Has(backend.NestedQuantizer) {
		l.planned.Reason = "the target can fail on quantized values inside If, Loop and Scan"
		if l.weighted() {
			p.refuse(l, l.planned.Reason+", so these layers stay float unless --shape and --freeze settle the branch")
		}
		return
	}
	if p.hasBudget && types.Weight.Packed {
		choice.Weights.Scales = cmp.Or(choice.Weights.Scales, tensor.Float16)
	}
	if types.Weight.WholeBlocks && l.weighted() {
		if choice.Weights.BlockSize = wholeBlock(l, types.Weight, choice.Weights.BlockSize); choice.Weights.BlockSize == 0 {
			l.planned.Reason = "the backend needs a block size that divides the input channels"
			p.refuse(l, l.planned.Reason+", so these layers stay float")
			return
		}
	}
	if types.Emulated && l.weighted() {
		p.refuse(l, fmt.Sprintf("%s loads %s activations but computes them in float", p.backend.Name, types.Activation.Type))
	}
	describe(l, types, choice)
	l.planned.Reason, l.planned.Between = cmp.Or(choice.Reason, l.planned.Reason), l.optional
	if types.Mode == plan.Storage && p.calibrates && p.barrier(l) == nil {
		correctStoredBias(l, choice)
	}
	if bias := l.planned.Bias(); bias != nil && types.Mode == plan.Static && l.Root.Is("MatMul") {
		rank := l.Root.Input(0).Type.Rank()
		bias.Row = rank > 2 && p.backend.Runtime.MergeLosesIntegers(rank, p.opset)
	}
}

func (p *placer) refuse(l *layer, problem string) {
	if p.refused[problem] == nil {
		p.refusals = append(p.refusals, problem)
	}
	p.refused[problem] = append(p.refused[problem], l.planned.Name)
}

// obstacle returns the reason that l must compute in float whatever its types, or "". Where the backend only lacks
// a kernel, it has the weights stored.
func (p *placer) obstacle(l *layer, choice recipe.Choice) string {
	if reason := typeObstacle(l, choice); reason != "" {
		p.store(l, choice)
		return reason
	}
	switch {
	case slices.ContainsFunc(l.Root.Inputs(), rewrite.IsCompact):
		return "its sparse constant is smaller than integers would be"
	case l.Pattern == nil:
		reason := "the backend has no integer form of this operator"
		if unmet := p.unmatched[l.Root]; unmet != "" {
			reason = unmet
		}
		if !p.store(l, choice) && choice.Insisted {
			p.refuse(l, reason+", so these layers stay float")
		}
		return reason
	case l.Pattern.Quantize == backend.Never:
		p.store(l, choice)
		return fmt.Sprintf("the backend keeps its %s pattern in float", l.Pattern.Name)
	case readsOptionalInput(l) && !l.weighted():
		return "it reads an optional input, whose range is unknown"
	case p.spectral[l.Root] && !choice.Insisted:
		return "it computes a spectrum, whose logarithm needs more range than 8 bits have"
	case slices.Contains(p.writesSound, l.Root) && !choice.Insisted && cmp.Or(choice.Mode, plan.Static) == plan.Static:
		p.store(l, choice)
		return "it writes a waveform, which would hiss at 8 bits"
	case !l.weighted() && !choice.Insisted && p.fragile[l.Root] != "":
		return p.fragile[l.Root]
	}
	return constantObstacle(l)
}

func typeObstacle(l *layer, choice recipe.Choice) string {
	if qdq.IsQuantize(l.Root) || qdq.IsDequantize(l.Root) {
		return "part of the model's own quantization"
	}
	values := slices.Clone(l.Last().Outputs())
	for _, use := range l.Inputs {
		values = append(values, use.Value())
	}
	for _, v := range values {
		switch {
		case v == nil || v.Type.Elem == tensor.Float32:
		case choice.Mode == plan.WeightOnly && l.weighted() && fitsScales(qdq.Stored(l.Weights[0].Value()).Type):
			// The weight tells the type, even where inference cannot, and the scales take it.
		case v.Type.Elem == tensor.Undefined:
			return "its element type is unknown without sample data"
		case v.Type.Elem.IsFloat():
			return "it computes in " + v.Type.Elem.String()
		default:
			return "it does not compute on floats"
		}
	}
	return ""
}

func fitsScales(t tensor.DType) bool {
	return t == tensor.Float32 || t.IsHalf()
}

func constantObstacle(l *layer) string {
	for _, use := range l.Inputs {
		if v := use.Value(); v.IsConst() && isMask(v.Const) {
			return "a constant operand is too large to share a scale"
		}
	}
	if slices.ContainsFunc(l.Weights, func(use ir.Use) bool { return qdq.Stored(use.Value()).Len() == 0 }) {
		return "its weight is empty"
	}
	return ""
}

// boundary lists the float inputs and outputs that the recipe wants as integers.
func boundary(m *ir.Model, r *recipe.Recipe) []plan.Boundary {
	var ends []plan.Boundary
	add := func(values []*ir.Value, t tensor.DType) {
		for _, v := range values {
			if t.IsInteger() && v.Type.Elem == tensor.Float32 && !v.IsConst() {
				symmetric := r.Default.Activations.Symmetric
				format := quant.NewFormat(t, symmetric != nil && *symmetric)
				ends = append(ends, plan.Boundary{Name: v.Name, Activation: activation(format, recipe.Choice{Settings: r.Default})})
			}
		}
	}
	add(m.Graph.Feeds(), r.IO.Inputs)
	add(m.Graph.Outputs(), r.IO.Outputs)
	return ends
}
