package report

import (
	"fmt"
	"io"

	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

// Tuning is what the page of a search shows.
type Tuning struct {
	// Title names the model, and Written the result.
	Title, Written string
	// Result holds the figures of the model that was written.
	Result *metrics.Result
	Goal   metrics.Goal
	Misses []string
	Trials []Trial
	// Compare and Verify are command lines that examine the result.
	Compare, Verify string
}

// Trial is one model that was built and scored.
type Trial struct {
	Change string  `json:"change"`
	SQNR   float64 `json:"sqnr_db"`
	// Drop is that of top-1 accuracy, if it was counted, and Speedup is nil without an estimate.
	Drop    *float64 `json:"accuracy_drop"`
	Speedup *float64 `json:"speedup"`
	Bytes   int      `json:"bytes"`
	Kept    bool     `json:"kept"`
}

// TuningHTML writes a search as one offline page.
func TuningHTML(w io.Writer, t Tuning) error {
	verdict := t.Result.Verdict()
	page := struct {
		Tuning
		Headline, Outcome, Meaning string
		Grade                      metrics.Grade
		Waveform                   bool
	}{Tuning: t, Headline: fmt.Sprintf("%s: %s.", verdict.Grade, verdict.Reason), Meaning: meanings[verdict.Grade], Grade: verdict.Grade}
	page.Waveform = metrics.Worst(t.Result.Outputs).Sound != nil
	if len(t.Misses) > 0 {
		page.Outcome = "The target was missed: " + text.Some(t.Misses, shown) + "."
	} else if t.Goal != (metrics.Goal{}) {
		page.Outcome = "The target was met."
	}
	data := map[string]any{"trials": t.Trials, "target": t.Goal.MinSQNR}
	return writePage(w, "tune.html", frame{Title: t.Title, Data: data, Body: page}, "dom.js", "format.js", "copy.js", "tune.js")
}
