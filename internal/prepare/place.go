package prepare

import (
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// placer decides how each unit of one model is quantized.
type placer struct {
	*matcher
	backend  *backend.Backend
	selector *recipe.Selector
	fragile  map[*ir.Node]string
	// refused lists, for each choice that the backend cannot honour, the layers that it was made for.
	refused  map[string][]string
	refusals []string
}

// Place makes the plan for a model that Rewrite has been through. It does not change the model.
func Place(m *ir.Model, b *backend.Backend, r *recipe.Recipe) (*plan.Plan, error) {
	p := &placer{matcher: newMatcher(m), backend: b, selector: r.Selector(), refused: map[string][]string{}}
	nodes := slices.Collect(m.Nodes())
	if recipe.On(r.Steps.Fragile) {
		p.fragile = findFragile(nodes)
	}
	units := p.divide(m, nodes)
	for _, u := range units {
		p.decide(u)
	}
	settle(units, p.units)

	result := &plan.Plan{Version: plan.Version, Backend: b.Name, Formats: b.Formats, ShieldFloat: b.ShieldFloat}
	for _, u := range units {
		result.Layers = append(result.Layers, u.layer)
	}
	for _, problem := range p.refusals {
		result.Warnings = append(result.Warnings, fmt.Sprintf("%s (%s)", problem, text.Some(p.refused[problem], 3)))
	}
	if len(p.refusals) > 0 && !slices.ContainsFunc(units, func(u *unit) bool { return u.layer.Mode != plan.Float }) {
		return nil, fmt.Errorf("nothing can be quantized: %s", result.Warnings[0])
	}
	result.Boundary = boundary(m, r)
	result.Observed = observed(m, units, result.Boundary)
	return result, nil
}

// divide puts every node in one unit, and returns the units in the order of their last nodes.
func (p *placer) divide(m *ir.Model, nodes []*ir.Node) []*unit {
	for g := range m.Graphs() {
		for _, group := range rewrite.Composites(g) {
			slices.SortFunc(group, func(a, b *ir.Node) int { return p.order[a] - p.order[b] })
			p.claim(&unit{root: group[0], nodes: group})
			p.unmet[group[0]] = "a normalisation or activation that is written out stays whole"
		}
	}
	p.matchAll(nodes, p.backend.Patterns)
	var units []*unit
	for _, n := range nodes {
		if p.units[n] == nil {
			p.claim(&unit{root: n, nodes: []*ir.Node{n}})
		}
		if u := p.units[n]; u.last() == n {
			units = append(units, u)
		}
	}
	return units
}

func (p *placer) decide(u *unit) {
	source := u.root.Root()
	u.layer = plan.Layer{Handle: source.Handle, Name: source.Name, Op: source.Op, Root: u.root.Name, Mode: plan.Float}
	for _, n := range u.nodes {
		u.layer.Nodes = append(u.layer.Nodes, n.Name)
	}
	choice := p.selector.Choose(u.root, u.nodes...)
	if choice.Float != nil && *choice.Float || slices.ContainsFunc(u.nodes, p.selector.Kept) {
		u.layer.Reason, u.layer.Excluded = "excluded", true
		return
	}
	if u.layer.Reason = p.obstacle(u, choice); u.layer.Reason != "" {
		return
	}
	u.optional = u.pattern.Quantize == backend.Between && !choice.Insisted
	types, problem := chooseTypes(u, choice.Settings)
	if types == nil {
		u.layer.Reason = problem
		if !u.optional && (u.weight != nil || choice.Mode == "" || choice.Mode == plan.Static) {
			p.refuse(u, problem+", so these layers stay float")
		}
		return
	}
	if types.Emulated && u.weight != nil {
		p.refuse(u, fmt.Sprintf("%s loads %s activations but computes them in float", p.backend.Name, types.Activation.Type))
	}
	describe(u, types, choice)
	if bias := u.layer.Bias; bias != nil && u.root.Is("MatMul") {
		rank := u.root.Input(0).Type.Rank()
		bias.Row = rank > 2 && p.backend.Runtime.MergeLosesIntegers(rank, p.opset)
	}
}

func (p *placer) refuse(u *unit, problem string) {
	if p.refused[problem] == nil {
		p.refusals = append(p.refusals, problem)
	}
	p.refused[problem] = append(p.refused[problem], u.layer.Name)
}

// obstacle returns the reason that u must stay float whatever its types, or "".
func (p *placer) obstacle(u *unit, choice recipe.Choice) string {
	if reason := typeObstacle(u, choice); reason != "" {
		return reason
	}
	switch {
	case u.pattern == nil:
		reason := "the backend has no integer form of this operator"
		if unmet := p.unmet[u.root]; unmet != "" {
			reason = unmet
		}
		if choice.Insisted {
			p.refuse(u, reason+", so these layers stay float")
		}
		return reason
	case u.pattern.Quantize == backend.Never:
		return fmt.Sprintf("the backend keeps its %s pattern in float", u.pattern.Name)
	case u.weight == nil && !choice.Insisted && p.fragile[u.root] != "":
		return p.fragile[u.root]
	}
	return constantObstacle(u)
}

func typeObstacle(u *unit, choice recipe.Choice) string {
	if u.root.Op == "QuantizeLinear" || u.root.Op == "DequantizeLinear" {
		return "part of the model's own quantization"
	}
	values := slices.Clone(u.last().Outputs())
	for _, use := range u.inputs {
		values = append(values, read(use))
	}
	for _, v := range values {
		switch {
		case v == nil || v.Type.Elem == tensor.Float32:
		case choice.Mode == plan.WeightOnly && u.weight != nil && fitsScales(qdq.Stored(read(*u.weight)).Type):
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

func fitsScales(t tensor.DType) bool { return t == tensor.Float32 || isHalf(t) }

func constantObstacle(u *unit) string {
	for _, use := range u.inputs {
		if v := read(use); v.IsConst() && isMask(v.Const) {
			return "a constant operand is too large to share a scale"
		}
	}
	if u.weight != nil && qdq.Stored(read(*u.weight)).Len() == 0 {
		return "its weight is empty"
	}
	return ""
}

// boundary lists the float inputs and outputs that the recipe wants as integers.
func boundary(m *ir.Model, r *recipe.Recipe) []plan.Boundary {
	var ends []plan.Boundary
	add := func(values []*ir.Value, t tensor.DType) {
		for _, v := range values {
			if t != tensor.Undefined && v.Type.Elem == tensor.Float32 && !v.IsConst() {
				symmetric := r.Default.Activations.Symmetric
				scheme := quant.NewFormat(t, symmetric != nil && *symmetric)
				ends = append(ends, plan.Boundary{Name: v.Name, Activation: activation(scheme, recipe.Choice{Settings: r.Default})})
			}
		}
	}
	add(m.Graph.Feeds(), r.IO.Inputs)
	add(m.Graph.Outputs(), r.IO.Outputs)
	return ends
}
