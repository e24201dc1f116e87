package report

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"qtool/internal/numsuite"
	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

// shown is how many outputs, modules, flags and names a summary has room for.
const shown = 3

// Text writes a summary with the top worst layers, or with everything, in graph order, when top is 0.
func Text(w io.Writer, r *numsuite.Report, top int) error {
	p, room := &page{}, shown
	if top == 0 {
		room = len(r.Layers) + len(r.Outputs) + len(r.Modules) + len(r.Unmatched.Reference) + len(r.Unmatched.Candidate)
	}
	p.linef("%s", Verdict(r))
	p.outputs(r, room)
	p.accuracy(r.Accuracy)
	if r.Language != nil {
		p.linef("")
		p.linef("%s", Language(r.Language))
	}
	if top == 0 {
		p.allLayers(r.Layers)
	} else {
		p.worstLayers(r, top)
	}
	if causes := causesSentence(r); causes != "" {
		p.linef("%s", causes)
	}
	p.modules(r, top)
	p.findings(r, room)
	p.advice(r.Advice)
	return p.writeTo(w)
}

func (p *page) outputs(r *numsuite.Report, room int) {
	if len(r.Outputs) == 0 {
		return
	}
	outputs := slices.Clone(r.Outputs)
	if len(outputs) > room {
		slices.SortStableFunc(outputs, func(a, b metrics.Output) int { return cmp.Compare(a.Quality(), b.Quality()) })
		outputs = outputs[:room]
	}
	rows := [][]string{{"Output", "SQNR dB", "Cosine", "MSE", "Max error", "Worst of " + text.Count(r.Samples, "sample")}}
	for _, o := range outputs {
		sqnr := Decibels(&o.SQNR)
		if o.UnpaddedSQNR != nil {
			sqnr += " (" + Decibels(o.UnpaddedSQNR) + " unpadded)"
		}
		rows = append(rows, []string{o.Name, sqnr, fmt.Sprintf("%.5f", o.Cosine), fmt.Sprintf("%.3g", o.MSE), fmt.Sprintf("%.3g", o.MaxError),
			fmt.Sprintf("%s (%s)", shortSample(o.WorstSample), Decibels(&o.WorstSampleSQNR))})
	}
	p.linef("")
	p.table(rows, 2, 3, 4, 5)
	if left := len(r.Outputs) - len(outputs); left > 0 {
		p.linef("  and %s", text.Count(left, "better output"))
	}
}

var outerFolders = regexp.MustCompile(`^.*[/\\]([^/\\]+[/\\][^/\\]+)$`)

// shortSample keeps the last folder of a sample's path.
func shortSample(name string) string { return outerFolders.ReplaceAllString(name, "$1") }

func share(s metrics.Share) string {
	return fmt.Sprintf("%.1f%% (%.1f to %.1f)", s.Percent, s.Low, s.High)
}

func (p *page) accuracy(a *metrics.Accuracy) {
	if a == nil {
		return
	}
	p.linef("")
	p.linef("Top-1 agreement on %s, with its 95%% interval: %s", text.Count(a.Rows, "row"), share(a.Agreement))
	if a.Reference != nil {
		p.linef("Top-1 %.1f%% -> %.1f%%, a drop of %.1f points (%.1f to %.1f); top-5 %.1f%% -> %.1f%%", a.Reference.Top1.Percent,
			a.Candidate.Top1.Percent, a.Drop.Percent, a.Drop.Low, a.Drop.High, a.Reference.Top5.Percent, a.Candidate.Top5.Percent)
	}
}

func (p *page) worstLayers(r *numsuite.Report, top int) {
	layers := r.WorstLayers()
	if layers = layers[:min(top, len(layers))]; len(layers) == 0 {
		return
	}
	rows := [][]string{{"Layer", "Op", "Share", "Own dB", "Weight dB", "So far dB", "Chief cause"}}
	for _, l := range layers {
		rows = append(rows, []string{l.Name, l.Op, percent(l.OutputShare), Decibels(l.LocalSQNR), Decibels(l.WeightSQNR), Decibels(l.SQNR), cause(l)})
	}
	p.linef("")
	measure := "own error"
	if layers[0].OutputShare != nil {
		measure = "share of the outputs' error"
	}
	p.linef("Worst %d of %s, by their %s (--top 0 shows all):", len(layers), text.Count(len(r.Layers), "layer"), measure)
	p.table(rows, 3, 4, 5, 6)
}

func (p *page) allLayers(layers []numsuite.Layer) {
	if len(layers) == 0 {
		return
	}
	rows := [][]string{{"Layer", "Op", "Share", "Own dB", "Weight dB", "So far dB", "Cosine", "MSE", "Chief cause", "Module"}}
	for _, l := range layers {
		cosine, mse := "-", "-"
		if m := l.Accumulated; m != nil {
			cosine, mse = fmt.Sprintf("%.5f", m.Cosine), fmt.Sprintf("%.3g", m.MSE)
		}
		rows = append(rows, []string{l.Name, l.Op, percent(l.OutputShare), Decibels(l.LocalSQNR), Decibels(l.WeightSQNR), Decibels(l.SQNR), cosine, mse, cause(&l), l.Module})
	}
	p.linef("")
	p.table(rows, 3, 4, 5, 6, 7, 8)
}

// modules lists every module, or else names the worst of those at the first depth that has several.
func (p *page) modules(r *numsuite.Report, top int) {
	if top == 0 && len(r.Modules) > 0 {
		rows := [][]string{{"Module", "Layers", "Share", "Own dB", "So far dB", "Worst layer"}}
		for _, m := range r.Modules {
			rows = append(rows, []string{m.Name, fmt.Sprint(m.Layers), percent(m.OutputShare), Decibels(m.LocalSQNR), Decibels(m.SQNR), m.WorstLayer})
		}
		p.linef("")
		p.table(rows, 2, 3, 4, 5)
		return
	}
	for depth := 1; depth <= len(r.Modules); depth++ {
		level := slices.DeleteFunc(slices.Clone(r.Modules), func(m numsuite.Module) bool { return m.Depth != depth || m.OutputShare == nil })
		if len(level) <= shown {
			continue
		}
		slices.SortStableFunc(level, func(a, b numsuite.Module) int { return cmp.Compare(*b.OutputShare, *a.OutputShare) })
		var names []string
		for _, m := range level[:shown] {
			names = append(names, fmt.Sprintf("%s (%s)", m.Name, percent(m.OutputShare)))
		}
		p.linef("Worst modules: %s", strings.Join(names, ", "))
		return
	}
}

func (p *page) findings(r *numsuite.Report, room int) {
	for i, line := range findings(r, room) {
		if i == 0 {
			p.linef("")
		}
		p.linef("%s", line)
	}
}

func (p *page) advice(a *advice.Advice) {
	if a == nil {
		return
	}
	p.linef("")
	p.linef("%s", adviceSentence(a))
	for _, rule := range a.Rules {
		p.linef("  - %s", rule)
	}
	if len(a.Rules) > 0 {
		p.linef("Paste them at the end of the list under the recipe's key rules, and quantize again.")
	}
}
