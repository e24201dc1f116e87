package report

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/numsuite"
	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
)

func written(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var b strings.Builder
	if err := write(&b); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

// named returns a report in which everything has one name.
func named(name string, layers int) *numsuite.Report {
	figures := metrics.Metrics{SQNR: 12, WorstSample: name}
	flags := []metrics.Flag{{Kind: metrics.DeadChannels, Message: "has died"}}
	r := &numsuite.Report{
		Result:    metrics.Result{Samples: 2, Outputs: []metrics.Output{{Name: name, Metrics: figures, Flags: flags}}, Notes: []string{name}},
		Unmatched: match.Unmatched{Reference: []match.Node{{Name: name}}},
		Advice:    &advice.Advice{Output: name, Rules: []string{fmt.Sprintf("{name: %q, float: true}", name)}},
	}
	for i := range layers {
		r.Layers = append(r.Layers, numsuite.Layer{
			Name: name, Op: name, Module: name, LocalSQNR: new(float64(i % 50)), Accumulated: &figures, Flags: flags,
			Cause: new(numsuite.Clipping), Causes: &numsuite.Causes{Clipping: 1},
		})
		r.Modules = append(r.Modules, numsuite.Module{Name: name, Depth: 1, LocalSQNR: new(1.0), WorstLayer: name})
	}
	return r
}

func TestNamesStayText(t *testing.T) {
	const name = "=1+1\x1b[31m\r\n</script><img src=x>\",\u202e"
	r := named(name, 5)
	for _, top := range []int{0, 3} {
		if out := written(t, func(w io.Writer) error { return Text(w, r, top) }); strings.ContainsAny(out, "\x1b\r\u202e") || !strings.Contains(out, `=1+1\x1b[31m\r\n`) {
			t.Errorf("the terminal gets %q", out)
		}
	}
	rows, err := csv.NewReader(strings.NewReader(written(t, func(w io.Writer) error { return CSV(w, r) }))).ReadAll()
	if err != nil || len(rows) != 7 {
		t.Fatalf("%d rows, %v", len(rows), err)
	}
	for _, row := range rows {
		for _, cell := range row {
			if strings.Contains(cell, "1+1") && !strings.HasPrefix(cell, "'=") {
				t.Errorf("a spreadsheet gets %q", cell)
			}
		}
	}
	if page := written(t, func(w io.Writer) error { return HTML(w, r, Setting{Title: name, Tune: name, Quantize: name}) }); strings.Contains(page, "<img") || strings.Count(page, "</script>") != 2 {
		t.Error("a name became markup")
	}
}

func TestTheSummaryFitsAScreen(t *testing.T) {
	out := written(t, func(w io.Writer) error { return Text(w, named("layer", 2000), 6) })
	if lines := strings.Count(out, "\n"); lines > 30 || !strings.Contains(out, "Worst 6 of 2000 layers") || !strings.Contains(out, "1998 more flags") {
		t.Errorf("%d lines:\n%s", lines, out)
	}
}

func TestTheSummaryAddsUpCausesAndShortensPaths(t *testing.T) {
	r := named("/data/sets/eval/7.npz", 2)
	r.Layers[1].LocalSQNR, r.Layers[1].Causes = new(0.0), &numsuite.Causes{Weights: 0.5, Rounding: 0.5}
	out := written(t, func(w io.Writer) error { return Text(w, r, 6) })
	if !strings.Contains(out, "weight rounding 25%, activation rounding 25%, clipping 50%") || !strings.Contains(out, " eval/7.npz (") {
		t.Error(out)
	}
}

func TestVerdicts(t *testing.T) {
	output := func(name string, sqnr float64, flags ...metrics.Flag) metrics.Output {
		return metrics.Output{Name: name, Metrics: metrics.Metrics{SQNR: sqnr}, Flags: flags}
	}
	for want, outputs := range map[string][]metrics.Output{
		"Only the weights":          nil,
		"Identical":                 {output("a", metrics.ExactSQNR)},
		`Good: output "a"`:          {output("a", 31)},
		`Fair: output "b"`:          {output("a", 31), output("b", 20)},
		`Poor: output "a" has an`:   {output("a", 3)},
		`Poor: output "a" has died`: {output("a", 45, metrics.Flag{Kind: metrics.DeadChannels, Message: "has died"})},
	} {
		if got := Verdict(&numsuite.Report{Result: metrics.Result{Outputs: outputs}}); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for want, divergence := range map[string]float64{"Good": 0.001, "Fair": 0.1, "Poor": 2} {
		r := &numsuite.Report{Result: metrics.Result{Outputs: []metrics.Output{output("cache", 10)}, Language: &metrics.Language{Divergence: divergence}}}
		if got := Verdict(r); !strings.HasPrefix(got, want+": the predictions") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// Keys may be added to a format, but none may go or change its meaning.
func TestFormat1KeepsItsKeys(t *testing.T) {
	stored, err := os.ReadFile("testdata/compare-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var r numsuite.Report
	var want, got any
	if err := json.Unmarshal(stored, &r); err != nil {
		t.Fatal(err)
	}
	if json.Unmarshal(stored, &want) != nil || json.Unmarshal([]byte(written(t, func(w io.Writer) error { return JSON(w, &r) })), &got) != nil {
		t.Fatal("not JSON")
	}
	added := cmp.FilterPath(func(p cmp.Path) bool {
		old, _ := p.Last().Values()
		_, isKey := p.Last().(cmp.MapIndex)
		return isKey && !old.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(want, got, added); diff != "" {
		t.Error(diff)
	}
}

func TestEveryReportRanksByShare(t *testing.T) {
	r := named("layer", 2)
	r.Layers[0].Name, r.Layers[0].Tensor, r.Layers[0].OutputShare = "noisy", "a", new(0.25)
	r.Layers[1].Name, r.Layers[1].Tensor, r.Layers[1].OutputShare = "harmful", "b", new(0.75)
	if out := written(t, func(w io.Writer) error { return Text(w, r, 1) }); !regexp.MustCompile(`Chief cause\n +harmful +layer +75.0%`).MatchString(out) {
		t.Error(out)
	}
	if out := written(t, func(w io.Writer) error { return CSV(w, r) }); !regexp.MustCompile(`noisy,.*,0.25,2\n.*harmful,.*,0.75,1\n`).MatchString(out) {
		t.Error(out)
	}
	if page := written(t, func(w io.Writer) error { return HTML(w, r, Setting{}) }); !regexp.MustCompile(`(?s)href="#layer=harmful".*href="#layer=noisy"`).MatchString(page) {
		t.Error("the page does not name the harmful layer first")
	}
}
