package numsuite

import (
	"cmp"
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
	// Candidate is the name of the candidate's root node.
	Candidate string `json:"candidate"`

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
	Histogram *Histogram     `json:"histogram,omitempty"`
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
	SQNR       *float64 `json:"sqnr_db"`
	LocalSQNR  *float64 `json:"local_sqnr_db"`
	WorstLayer string   `json:"worst_layer"`
}

// OwnSQNR is the figure that a layer is ranked by: its own error, or failing that its weight's.
func (l *Layer) OwnSQNR() float64 {
	return *cmp.Or(l.LocalSQNR, l.WeightSQNR, l.SQNR, new(metrics.ExactSQNR))
}

// WorstLayers returns the layers that have an error of their own, the largest first.
func (r *Report) WorstLayers() []*Layer {
	var layers []*Layer
	for i := range r.Layers {
		if l := &r.Layers[i]; l.OwnSQNR() <= cleanSQNR {
			layers = append(layers, l)
		}
	}
	slices.SortStableFunc(layers, func(a, b *Layer) int { return cmp.Compare(a.OwnSQNR(), b.OwnSQNR()) })
	return layers
}

func rollUp(layers []Layer) []Module {
	modules, index := []Module{}, map[string]int{}
	var noise, worst []float64
	for _, l := range layers {
		for depth, scope := range l.matched.Scopes() {
			i, ok := index[scope]
			if !ok {
				i, index[scope] = len(modules), len(modules)
				modules = append(modules, Module{Name: scope, Depth: depth + 1, WorstLayer: l.Name})
				noise, worst = append(noise, 0), append(worst, l.OwnSQNR())
			}
			m := &modules[i]
			m.Layers, m.SQNR = m.Layers+1, l.SQNR
			if l.LocalSQNR != nil {
				noise[i] += metrics.NoiseShare(*l.LocalSQNR)
				m.LocalSQNR = new(metrics.Decibels(1, noise[i]))
			}
			if l.OwnSQNR() < worst[i] {
				m.WorstLayer, worst[i] = l.Name, l.OwnSQNR()
			}
		}
	}
	return slices.DeleteFunc(modules, func(m Module) bool { return m.Layers < 2 })
}

// describe returns the layer's entry in a report, without figures.
func describe(l *match.Layer) Layer {
	root := l.Root.Root()
	entry := Layer{
		Name: root.Name, Op: root.Op, Handle: root.Handle, Nodes: l.NodeNames(), Tensor: l.Out.Ref.Name,
		Candidate: l.CandRoot.Name, matched: l,
	}
	if scopes := l.Scopes(); len(scopes) > 0 {
		entry.Module = scopes[len(scopes)-1]
	}
	return entry
}
