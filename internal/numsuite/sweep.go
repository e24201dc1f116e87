package numsuite

import (
	"cmp"
	"context"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/numsuite/pass"
)

// SweptLayer is one layer's own error in each of several candidates.
type SweptLayer struct {
	Name   string `json:"name"`
	Op     string `json:"op"`
	Handle int    `json:"handle"`
	// LocalSQNR is nil for a candidate in which the layer is part of another.
	LocalSQNR []*float64 `json:"local_sqnr_db"`
	// Best is the index of the candidate that was chosen for the layer.
	Best int `json:"best"`
	// Producers names the layers whose integers this one reads.
	Producers []string `json:"-"`
}

// SweepReport is a table of layers by recipes.
type SweepReport struct {
	Format int `json:"format"`
	// Samples were used to calibrate and to measure the layers, and HeldOut to measure the outputs.
	Samples int           `json:"samples"`
	HeldOut int           `json:"held_out_samples"`
	Recipes []SweptRecipe `json:"recipes"`
	// Mixed is the recipe that gives each layer its best.
	Mixed  SweptRecipe  `json:"mixed"`
	Layers []SweptLayer `json:"layers"`
}

// SweptRecipe is what one recipe makes of the outputs.
type SweptRecipe struct {
	Name     string           `json:"name"`
	Outputs  []metrics.Output `json:"outputs"`
	Warnings []string         `json:"warnings,omitempty"`
}

// Sweep shadows every layer of the reference with its counterpart in each candidate, in one pass over the data.
// It returns, in graph order, the layers that have an error in any of them.
func Sweep(ctx context.Context, ref *ir.Model, cands []*ir.Model, data *dataset.Set, jobs int, progress func()) ([]SweptLayer, error) {
	ref, err := match.Unfold(ctx, ref, ref, nil, jobs)
	if err != nil {
		return nil, err
	}
	r := pass.NewReference(ref)
	each, views := make([]*shadows, len(cands)), make([]pass.View, len(cands))
	for i, cand := range cands {
		if cand, err = match.Unfold(ctx, cand, ref, nil, jobs); err != nil {
			return nil, err
		}
		st, err := newStudy(r, cand, true)
		if err != nil {
			return nil, err
		}
		st.Cut(match.Rules{}, nil)
		each[i] = st.newShadows(st.Layers, false)
		if views[i], err = each[i].view(0); err != nil {
			return nil, err
		}
	}
	if err := r.Run(ctx, data, jobs, progress, views...); err != nil {
		return nil, err
	}
	layers, rows := []SweptLayer{}, map[*ir.Node]int{}
	for i, v := range each {
		writers := map[*match.Pair]*match.Layer{}
		for _, l := range v.Layers {
			writers[l.Out] = l
		}
		for _, sh := range v.layers {
			if _, listed := rows[sh.Root]; !listed {
				root := sh.Root.Root()
				rows[sh.Root], layers = len(layers), append(layers, SweptLayer{root.Name, sh.Op, root.Handle, make([]*float64, len(cands)), 0, producers(sh.Layer, writers)})
			}
			if m := sh.tally.Metrics(data); m != nil {
				layers[rows[sh.Root]].LocalSQNR[i] = &m.SQNR
			}
		}
	}
	slices.SortStableFunc(layers, func(a, b SweptLayer) int { return cmp.Compare(a.Handle, b.Handle) })
	return slices.DeleteFunc(layers, func(l SweptLayer) bool {
		return !slices.ContainsFunc(l.LocalSQNR, func(sqnr *float64) bool { return sqnr != nil && *sqnr <= cleanSQNR })
	}), nil
}

func producers(l *match.Layer, writers map[*match.Pair]*match.Layer) (names []string) {
	for _, in := range l.Inputs {
		switch w := writers[in]; {
		case in.Own == nil || w == nil:
		case w.Inherits:
			names = append(names, producers(w, writers)...)
		default:
			names = append(names, w.Root.Root().Name)
		}
	}
	return names
}
