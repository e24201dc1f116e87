package report

import (
	"io"
	"slices"

	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

// Sweep writes the table of layers by recipes.
func Sweep(w io.Writer, r *numsuite.SweepReport) error {
	p, header, right := &page{}, []string{"Layer", "Op"}, []int{}
	for _, recipe := range r.Recipes {
		header, right = append(header, recipe.Name+" "), append(right, len(header)+1)
	}
	rows := [][]string{header}
	for _, l := range r.Layers {
		row := []string{l.Name, l.Op}
		for _, sqnr := range l.LocalSQNR {
			row = append(row, Decibels(sqnr)+" ")
		}
		row[2+l.Best] = Decibels(l.LocalSQNR[l.Best]) + "*"
		rows = append(rows, row)
	}
	p.linef("Each layer's own SQNR in dB, on %s; * marks the choice:", text.Count(r.Samples, "sample"))
	p.table(rows, right...)

	rows = [][]string{{"Recipe", "SQNR dB", "Worst output"}}
	best := r.Mixed
	for _, recipe := range append(slices.Clone(r.Recipes), r.Mixed) {
		worst := metrics.Worst(recipe.Outputs)
		rows = append(rows, []string{recipe.Name, Decibels(new(worst.Quality())), worst.Name})
		if worst.Quality() > metrics.Worst(best.Outputs).Quality()+0.1 {
			best = recipe
		}
	}
	p.linef("")
	p.linef("The whole model, on %s:", text.Count(r.HeldOut, "held-out sample"))
	p.table(rows, 2)
	if best.Name != r.Mixed.Name {
		p.linef("The mixed recipe does not pay here: %s for every layer is better.", best.Name)
	}
	return p.writeTo(w)
}
