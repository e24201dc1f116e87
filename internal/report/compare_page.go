package report

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/recipe"
)

// Setting is what a comparison's page shows besides the report.
type Setting struct {
	// Title names the two models.
	Title string
	// Samples are those that were compared. When it is nil, the worst are named and not shown.
	Samples *dataset.Set
	// Quantize, Tune and Verify are command lines for the same models and data. The first follows the advice,
	// and reads its rules from AdviceFile.
	Quantize, Tune, Verify string
}

// AdviceFile is where the user is told to save the advice.
const AdviceFile = "advice.yaml"

const (
	// namedCulprits is how many layers a page's summary names, and pageFindings how many flags.
	namedCulprits, pageFindings = 5, 8
	// leastNamedShare keeps harmless layers out of the summary.
	leastNamedShare = 0.005
	// mostChannelDots bounds the size of a page with thousands of wide layers.
	mostChannelDots = 128
)

type comparePage struct {
	*numsuite.Report
	Setting
	Headline, Meaning, Causes, Remedy, AdviceFile string
	Grade                                         metrics.Grade
	Findings                                      []string
	Culprits                                      []*pageLayer
	// Shipped says that the advice builds on a shipped recipe, so that the user may have no file to add it to.
	Shipped bool
	// Padded says that some output has a figure without padding too.
	Padded bool
	// Worst is the output of the lowest quality, with its worst samples in Shown.
	Worst metrics.Output
	Shown []shownSample
}

// pageLayer is a layer as the script takes it.
type pageLayer struct {
	numsuite.Layer
	// ID stands for it in the page's address. Rank counts from the most harmful, and is 0 for a layer without an error.
	ID   string `json:"id"`
	Rank int    `json:"rank"`
}

type shownSample struct {
	metrics.Sample
	Text    string
	Picture template.URL
}

// HTML writes a comparison as one offline page.
func HTML(w io.Writer, r *numsuite.Report, s Setting) (err error) {
	p := comparePage{Report: r, Setting: s, Headline: Verdict(r), Causes: causesSentence(r), Findings: findings(r, pageFindings), AdviceFile: AdviceFile}
	if len(r.Outputs) > 0 {
		p.Grade, p.Worst = r.Verdict().Grade, metrics.Worst(r.Outputs)
		p.Meaning = meanings[p.Grade]
		p.Padded = slices.ContainsFunc(r.Outputs, func(o metrics.Output) bool { return o.UnpaddedSQNR != nil })
		if p.Shown, err = show(p.Worst.WorstSamples, s.Samples); err != nil {
			return err
		}
	}
	if r.Advice != nil {
		p.Remedy, p.Shipped = adviceSentence(r.Advice), slices.Contains(recipe.Recipes.Shipped(), r.Advice.Recipe)
	}
	layers, ranked := pageLayers(r)
	for i, l := range ranked[:min(len(ranked), namedCulprits)] {
		if i == 0 || l.OutputShare == nil || *l.OutputShare >= leastNamedShare {
			p.Culprits = append(p.Culprits, l)
		}
	}
	data := map[string]any{"layers": layers, "modules": r.Modules, "causeNames": causeNames}
	return writePage(w, "compare.html", frame{Title: s.Title, Data: data, Body: p},
		"dom.js", "format.js", "copy.js", "address.js", "filter.js", "table.js", "depth.js", "plots.js", "detail.js", "compare.js")
}

// pageLayers returns all the layers in graph order, and those with an error by their rank.
func pageLayers(r *numsuite.Report) (layers, ranked []*pageLayer) {
	layers, shown, taken := []*pageLayer{}, map[*numsuite.Layer]*pageLayer{}, map[string]bool{}
	for i := range r.Layers {
		l := &pageLayer{Layer: r.Layers[i], ID: r.Layers[i].Name}
		for taken[l.ID] || l.ID == "" {
			l.ID += fmt.Sprintf("~%d", i)
		}
		if l.Weight != nil {
			l.Weight = new(*l.Weight)
			l.Weight.ChannelSQNR = leastOfRuns(l.Weight.ChannelSQNR)
		}
		layers, shown[&r.Layers[i]], taken[l.ID] = append(layers, l), l, true
	}
	for i, l := range r.WorstLayers() {
		shown[l].Rank, ranked = i+1, append(ranked, shown[l])
	}
	return layers, ranked
}

// leastOfRuns keeps the worst of each run of neighbouring channels.
func leastOfRuns(sqnrs []float32) (least []float32) {
	for run := range slices.Chunk(sqnrs, max(int(math.Ceil(float64(len(sqnrs))/mostChannelDots)), 1)) {
		least = append(least, slices.Min(run))
	}
	return least
}

// show leaves out the samples on which the models agree exactly.
func show(samples []metrics.Sample, data *dataset.Set) (shown []shownSample, err error) {
	for _, s := range samples {
		if s.SQNR >= metrics.ExactSQNR {
			break
		}
		var preview dataset.Preview
		if data != nil {
			if preview, err = data.Preview(s.Index); err != nil {
				return nil, fmt.Errorf("showing %s: %w", s.Name, err)
			}
		}
		entry := shownSample{Sample: s, Text: preview.Text}
		if preview.Picture != nil {
			var file bytes.Buffer
			if err := preview.Picture.WriteJPEG(&file); err != nil {
				return nil, err
			}
			entry.Picture = template.URL("data:image/jpeg;base64," + base64.StdEncoding.EncodeToString(file.Bytes()))
		}
		shown = append(shown, entry)
	}
	return shown, nil
}
