package numsuite

import (
	"cmp"
	"math"
	"slices"

	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
)

// Format is the version of a Report's JSON.
const Format = 1

// Report is everything that Compare found.
type Report struct {
	Format int `json:"format"`
	metrics.Result
	// Advice is nil when it was not asked for, or there is none to give.
	Advice *advice.Advice `json:"advice"`
	// Layers are in the order of the reference's graph.
	Layers    []Layer         `json:"layers"`
	Modules   []Module        `json:"modules"`
	Unmatched match.Unmatched `json:"unmatched"`
}

// Layer is one or more nodes of the reference, with their counterpart in the candidate.
// A figure that was not measured, or does not apply, is nil.
type Layer struct {
	// Name, Op and Handle are those of the root node.
	Name   string `json:"name"`
	Op     string `json:"op"`
	Handle int    `json:"handle"`
	Module string `json:"module"`
	// Nodes names all the reference's nodes, and Tensor the value that they compute.
	Nodes  []string `json:"nodes"`
	Tensor string   `json:"tensor"`
	// Reads names the values that it starts from: the Tensor of other layers, or the model's inputs.
	Reads []string `json:"reads"`
	// Candidate is the name of the candidate's root node.
	Candidate string `json:"candidate"`
	// Subgraph names the branch or body that holds the layer, and NeverRan says that no sample entered it.
	Subgraph string `json:"subgraph,omitempty"`
	NeverRan bool   `json:"never_ran,omitempty"`

	// OutputShare is the part of the outputs' error that the layer's own error causes. Those of all layers sum to 1.
	OutputShare *float64 `json:"output_share"`
	// TimeShare is its part of the reference's estimated run time, and BytesShare of the reference's constants.
	TimeShare  *float64 `json:"time_share"`
	BytesShare *float64 `json:"bytes_share"`
	// SQNR, LocalSQNR and WeightSQNR repeat the chief figure of each view.
	SQNR       *float64 `json:"sqnr_db"`
	LocalSQNR  *float64 `json:"local_sqnr_db"`
	WeightSQNR *float64 `json:"weight_sqnr_db"`
	// Accumulated includes the error of every layer before, and Local only the layer's own.
	Accumulated *metrics.Metrics `json:"accumulated"`
	Local       *metrics.Metrics `json:"local"`
	Weight      *Weight          `json:"weight"`
	Inputs      []Input          `json:"inputs,omitempty"`

	// Cause is the chief of Causes.
	Cause  *string `json:"cause"`
	Causes *Causes `json:"causes"`
	Ranges []Range `json:"ranges,omitempty"`
	// Histogram is that of the result, for a layer that has no range to show one with.
	Histogram *Histogram `json:"histogram,omitempty"`
	// Channels are those of the result, likewise.
	Channels  *Channels      `json:"channels,omitempty"`
	Saturated *Saturated     `json:"saturated,omitempty"`
	Flags     []metrics.Flag `json:"flags,omitempty"`

	matched *match.Layer
}

// Input is the accumulated error of a tensor as a layer reads it.
type Input struct {
	Tensor string `json:"tensor"`
	metrics.Metrics
}

// Module rolls up the layers of one source module that has several.
type Module struct {
	Name   string `json:"name"`
	Depth  int    `json:"depth"`
	Layers int    `json:"layers"`
	// SQNR is the accumulated figure of its last layer. LocalSQNR adds up its layers' own errors, each relative
	// to its signal.
	SQNR      *float64 `json:"sqnr_db"`
	LocalSQNR *float64 `json:"local_sqnr_db"`
	// The shares add up those of its layers.
	OutputShare *float64 `json:"output_share"`
	TimeShare   *float64 `json:"time_share"`
	BytesShare  *float64 `json:"bytes_share"`
	WorstLayer  string   `json:"worst_layer"`
}

// OwnSQNR is that of the layer's own error, or failing that of its weight's.
func (l *Layer) OwnSQNR() float64 {
	return *cmp.Or(l.LocalSQNR, l.WeightSQNR, l.SQNR, new(metrics.ExactSQNR))
}

// WorstLayers returns the layers that have an error of their own, the most harmful first.
func (r *Report) WorstLayers() []*Layer {
	var layers []*Layer
	for i := range r.Layers {
		if l := &r.Layers[i]; l.OwnSQNR() <= cleanSQNR && !l.NeverRan || r.breaks(l) {
			layers = append(layers, l)
		}
	}
	slices.SortStableFunc(layers, func(a, b *Layer) int {
		return cmp.Or(cmp.Compare(r.harm(b), r.harm(a)), cmp.Compare(a.OwnSQNR(), b.OwnSQNR()))
	})
	return layers
}

// breaks reports whether both the layer and an output give values that are not finite, which no share accounts for.
func (r *Report) breaks(l *Layer) bool {
	return l.Local != nil && l.Local.NonFinite > 0 && slices.ContainsFunc(r.Outputs, func(o metrics.Output) bool { return o.NonFinite > 0 })
}

func (r *Report) harm(l *Layer) float64 {
	if r.breaks(l) {
		return math.Inf(1)
	}
	return *cmp.Or(l.OutputShare, new(0.0))
}

func (r *Report) rollUp() []Module {
	modules, index := []Module{}, map[string]int{}
	var noise []float64
	for _, l := range r.Layers {
		for depth, scope := range l.matched.Scopes() {
			i, ok := index[scope]
			if !ok {
				i = len(modules)
				index[scope] = i
				modules, noise = append(modules, Module{Name: scope, Depth: depth + 1, WorstLayer: l.Name}), append(noise, 0)
			}
			m := &modules[i]
			m.Layers++
			m.SQNR = l.SQNR
			if l.LocalSQNR != nil {
				noise[i] += metrics.NoiseShare(*l.LocalSQNR)
				m.LocalSQNR = new(metrics.Decibels(1, noise[i]))
			}
			m.OutputShare = addShare(m.OutputShare, l.OutputShare)
			m.TimeShare, m.BytesShare = addShare(m.TimeShare, l.TimeShare), addShare(m.BytesShare, l.BytesShare)
		}
	}
	for _, l := range slices.Backward(r.WorstLayers()) {
		for _, scope := range l.matched.Scopes() {
			modules[index[scope]].WorstLayer = l.Name
		}
	}
	return slices.DeleteFunc(modules, func(m Module) bool { return m.Layers < 2 })
}

// addShare leaves sum as it is, nil included, when share is nil.
func addShare(sum, share *float64) *float64 {
	if share == nil {
		return sum
	}
	return new(min(*cmp.Or(sum, new(0.0))+*share, 1))
}

// describe returns the layer's entry in a report, without figures.
func describe(l *match.Layer) Layer {
	root := l.Root.Root()
	entry := Layer{
		Name: root.Name, Op: l.Op, Handle: root.Handle, Nodes: l.NodeNames(), Tensor: l.Out.Ref.Name,
		Candidate: l.CandRoot.Name, Reads: []string{}, matched: l,
	}
	for _, in := range l.Inputs {
		entry.Reads = append(entry.Reads, in.Ref.Name)
	}
	if l.Path != nil {
		entry.Subgraph = l.Path[len(l.Path)-1].String()
	}
	if scopes := l.Scopes(); len(scopes) > 0 {
		entry.Module = scopes[len(scopes)-1]
	}
	return entry
}
