// Package choose decides how each layer runs, by the error that reaches the model's outputs and by what the layer
// costs on the target. It puts a planned model to the search, and gives the answer as a recipe's rules.
package choose

import (
	"context"
	"slices"

	"gonum.org/v1/gonum/floats"

	"qtool/internal/backend"
	"qtool/internal/convert"
	"qtool/internal/convert/emit"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/search"
	"qtool/internal/text"
)

// Subject is a model that is planned and calibrated with nothing lifted.
type Subject struct {
	// Float is the model before it was rewritten to suit integers. A lifted layer keeps the form that it has there.
	Float *ir.Model
	Model *ir.Model
	Plan  *plan.Plan
	Stats *observe.Stats

	Backend *backend.Backend
	Recipe  *recipe.Recipe
	Task    Task
	// Fixed leaves every layer as it is planned, for a caller that wants only ClippingWeights.
	Fixed bool
	// Data gives the shapes that costs depend on.
	Data     *dataset.Set
	Jobs     int
	Progress text.Progress
}

// Space holds every way of running a model's layers, with the costs and, once measured, the noises.
type Space struct {
	Subject
	encoded     *emit.Encoded
	nodes       []*node
	nodesByName map[string]*ir.Node
	twins       rewrite.Twins
	needs       []search.Need
	// quantizers are those of encoded that a choice can take away.
	quantizers []*quantizer
	// rest is the time of the layers that are float anyway.
	rest float64
	// nominal is set when the times are no measure of the target.
	nominal bool
	// sources are all the errors that some option has, and samples counts what their noises were measured on.
	sources  []*source
	samples  int
	tails    []*tails
	sourceOf map[*emit.Quantizer]*source
	// buffer holds a part of one constant's error while the sources are listed.
	buffer []float32
}

// node is the quantized layers that are lifted together: those that stand for one of the user's nodes, since a rule
// names them together, and those that are tied to them.
type node struct {
	// names are those of the user's nodes.
	names  []string
	layers []*emit.Layer
	// options start with the layers as planned.
	options []*option
	// share is the mean of the node's shares of the model's arithmetic and of its weights.
	share float64
}

// op returns the operator of the first layer with the name that has a weight, or else that of the first.
func (n *node) op(name string) string {
	named := slices.DeleteFunc(slices.Clone(n.layers), func(l *emit.Layer) bool { return l.Name != name })
	return named[max(slices.IndexFunc(named, func(l *emit.Layer) bool { return len(l.Weights) > 0 }), 0)].Op
}

// quantizer is one of the search's, with the source of its noise.
type quantizer struct {
	search.Quantizer
	source *source
}

// NewSpace lists the options of each layer, and prices them.
func NewSpace(ctx context.Context, subject Subject) (*Space, error) {
	s := &Space{Subject: subject, nodesByName: subject.Model.NodesByName(), twins: rewrite.FindTwins(subject.Model), sourceOf: map[*emit.Quantizer]*source{}}
	var err error
	if s.encoded, _, err = convert.Encode(ctx, s.Model, s.Plan, s.Stats, convert.Options{Jobs: s.Jobs}); err != nil {
		return nil, err
	}
	nodeOf := s.groupLayers()
	s.listOptions()
	prices, err := newPrices(ctx, s)
	if err != nil {
		return nil, err
	}
	prices.priceOptions()
	s.linkQuantizers(nodeOf, prices)
	s.needs = s.findNeeds()
	if s.Fixed {
		return s, nil
	}
	return s, s.listSources()
}

// groupLayers returns the index of each layer's node.
func (s *Space) groupLayers() map[*emit.Layer]int {
	byName, nodeOf, tiedTo := map[string]int{}, map[*emit.Layer]int{}, s.tiedLayers()
	for _, l := range s.encoded.Layers {
		if l.Mode == plan.Float {
			continue
		}
		i, seen := byName[l.Name]
		if !seen {
			if first := tiedTo[l]; first != nil {
				i = nodeOf[first]
			} else {
				i = len(s.nodes)
				s.nodes = append(s.nodes, &node{})
			}
			byName[l.Name] = i
			s.nodes[i].names = append(s.nodes[i].names, l.Name)
		}
		s.nodes[i].layers = append(s.nodes[i].layers, l)
		nodeOf[l] = i
	}
	return nodeOf
}

// tiedLayers returns the first layer with the same weight, for each that is its copy in another branch or that shares
// a table of embeddings with it. The file holds one form of that weight, so none of them can have blocks alone.
func (s *Space) tiedLayers() map[*emit.Layer]*emit.Layer {
	firsts, tiedTo := map[*ir.Value]*emit.Layer{}, map[*emit.Layer]*emit.Layer{}
	for _, l := range s.encoded.Layers {
		if l.Mode == plan.Float || len(l.Weights) != 1 {
			continue
		}
		weight := s.twins.First(l.Weights[0].Use.Value())
		switch first := firsts[weight]; {
		case first == nil:
			firsts[weight] = l
		case first.RootNode.Graph() != l.RootNode.Graph() || opinfo.Is(first.RootNode, opinfo.Lookup):
			tiedTo[l] = first
		}
	}
	return tiedTo
}

// linkQuantizers finds the nodes on both sides of each quantizer. Those of the model's own and of its ports stay whatever is chosen.
func (s *Space) linkQuantizers(nodeOf map[*emit.Layer]int, prices *prices) {
	writer, readers, taken := map[*ir.Value]int{}, map[*emit.Quantizer][]int{}, map[ir.Use]bool{}
	for _, l := range s.encoded.LayersIn(plan.Static) {
		for _, o := range l.Inputs {
			readers[o.Quantizer] = append(readers[o.Quantizer], nodeOf[l])
			taken[o.Use] = true
		}
		for _, v := range l.LastNode.Outputs() {
			writer[v] = nodeOf[l]
		}
	}
	for _, q := range s.encoded.Quantizers {
		if q.Given || slices.Contains(s.encoded.Ports, q) {
			continue
		}
		linked := search.Quantizer{Producer: search.NoLayer, Readers: readers[q]}
		if q.Produced {
			linked.Producer = writer[q.Value]
		}
		linked.ReadAsFloat = q.Value.IsOutput() || slices.ContainsFunc(q.Value.Uses(), func(use ir.Use) bool { return !taken[use] })
		linked.Quantize, linked.Dequantize = prices.conversions(q.Value)
		s.quantizers = append(s.quantizers, &quantizer{linked, s.quantizerSource(q)})
		if s.Recipe.WeighsClipping() {
			s.watchTails(q)
		}
	}
}

// Frontier returns the choices that no other beats on both noise and cost, from the cheapest to the most accurate.
// Time is a share of the float model's. Measure must come first.
func (s *Space) Frontier() []search.Point { return s.problem().Frontier() }

// Roomier returns the most accurate choice that takes hardly more time than the lifts do, and only a little more
// room. It reports false if there is none.
func (s *Space) Roomier(lifts []Lift) (search.Choice, bool) {
	now, whole, roomy := s.Total(lifts), s.problem(), s.problem()
	for _, l := range roomy.Layers {
		for i := range l {
			l[i].Size /= sizePrice
		}
	}
	for _, p := range slices.Backward(roomy.Frontier()) {
		if total := whole.Total(p.Choice); total.Time <= sameTime*now.Time && total.Size <= now.Size+slightGrowth*sizePrice {
			return p.Choice, total.Noise < now.Noise
		}
	}
	return nil, false
}

const (
	// sameTime is a factor on the time that is well inside the error of its estimate, and that a benchmark can hardly show.
	sameTime = 1.02
	// slightGrowth is a share of the float model's bytes, which keeps a file of 0.27 under 0.3.
	slightGrowth = 0.02
)

func (s *Space) problem() *search.Problem {
	p := &search.Problem{Needs: s.needs}
	for _, n := range s.nodes {
		var l search.Layer
		for _, o := range n.options {
			l = append(l, search.Option{Noise: o.noise(), Time: o.time, Size: o.size})
		}
		p.Layers = append(p.Layers, l)
	}
	p.Layers = append(p.Layers, search.Layer{{Time: s.rest}})
	for _, q := range s.quantizers {
		q.Noise = q.source.noise
		p.Quantizers = append(p.Quantizers, q.Quantizer)
	}
	return p
}

// Lift is a lift with the settings that make it.
type Lift struct {
	plan.Lift
	settings recipe.Settings
}

// Lifts returns what a choice changes, in graph order but for tied layers.
func (s *Space) Lifts(c search.Choice) []Lift {
	fastest, shares := s.problem().Cheapest(0), s.outputShares()
	lifts := []Lift{}
	for i, n := range s.nodes {
		if c[i] == 0 {
			continue
		}
		to, parts := n.options[c[i]].lift, float64(len(n.names))
		for _, name := range n.names {
			lifts = append(lifts, Lift{plan.Lift{
				Name: name, Op: n.op(name), To: to.name, Cost: n.share / parts, ForSpeed: c[i] == fastest[i], OutputShare: shares[i] / parts,
			}, to.settings})
		}
	}
	return lifts
}

// Total returns the noise and the cost of a list of lifts, which may come from another Space of the same model.
func (s *Space) Total(lifts []Lift) search.Option {
	to := map[string]string{}
	for _, l := range lifts {
		to[l.Name] = l.To
	}
	p := s.problem()
	c := make(search.Choice, len(p.Layers))
	for i, n := range s.nodes {
		c[i] = max(slices.IndexFunc(n.options, func(o *option) bool { return o.lift.name == to[n.names[0]] }), 0)
	}
	return p.Total(c)
}

// KeepsAWeight reports whether any weight is still quantized under a choice.
func (s *Space) KeepsAWeight(c search.Choice) bool {
	for i, n := range s.nodes {
		if slices.ContainsFunc(n.options[c[i]].layers, func(l *plan.Layer) bool { return l.Weight() != nil }) {
			return true
		}
	}
	return false
}

// outputShares charges a quantizer to the node that writes it, or else to the first that reads it.
func (s *Space) outputShares() []float64 {
	shares := make([]float64, len(s.nodes))
	for i, n := range s.nodes {
		shares[i] = n.options[0].noise()
	}
	for _, q := range s.quantizers {
		if q.Producer != search.NoLayer {
			shares[q.Producer] += q.source.noise
		} else {
			shares[q.Readers[0]] += q.source.noise
		}
	}
	if total := floats.Sum(shares); total > 0 {
		floats.Scale(1/total, shares)
	}
	return shares
}

// Apply returns a copy of r with a rule for each lift, and with no choice left to make.
func Apply(r *recipe.Recipe, lifts []Lift) *recipe.Recipe {
	lifted := *r
	if r.Chooses() {
		lifted.Steps.Choose, lifted.AimSQNR = new(false), nil
	}
	lifted.Rules = slices.Clone(r.Rules)
	for _, l := range lifts {
		reason := "lifted to keep its error from the outputs"
		if l.ForSpeed {
			reason = "lifted because that is no slower on the target"
		}
		lifted.Rules = append(lifted.Rules, recipe.Rule{Name: l.Name, Settings: l.settings, Reason: reason})
	}
	return &lifted
}
