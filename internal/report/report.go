// Package report writes numsuite's findings as text, JSON, CSV and HTML. In each, a name from a model stays text.
package report

import (
	"encoding/json"
	"fmt"
	"io"

	"qtool/internal/numsuite"
)

// JSON writes a report, indented.
func JSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

// Verdict sums up a report in one sentence.
func Verdict(r *numsuite.Report) string {
	if len(r.Outputs) == 0 {
		return "Only the weights were compared. Give --data to measure the outputs."
	}
	worst := numsuite.Worst(r.Outputs)
	for _, o := range r.Outputs {
		for _, f := range o.Flags {
			if f.Kind != numsuite.SmallScale && worst.Quality() >= numsuite.PoorSQNR {
				return fmt.Sprintf("Poor: output %q %s.", o.Name, f.Message)
			}
		}
	}
	word := "Poor"
	switch sqnr := worst.Quality(); {
	case sqnr >= numsuite.ExactSQNR:
		return "Identical: the outputs do not differ."
	case sqnr >= numsuite.GoodSQNR:
		word = "Good"
	case sqnr >= numsuite.PoorSQNR:
		word = "Fair"
	}
	return fmt.Sprintf("%s: output %q has an SQNR of %.1f dB.", word, worst.Name, worst.Quality())
}

var causeNames = map[string]string{
	numsuite.Weights: "weight rounding", numsuite.Rounding: "activation rounding", numsuite.Clipping: "clipping", numsuite.Other: "other",
}

func cause(l *numsuite.Layer) string {
	if l.Causes == nil {
		return "-"
	}
	name, share := l.Causes.Chief()
	return fmt.Sprintf("%s %.0f%%", causeNames[name], 100*share)
}

// Decibels writes an SQNR for a table.
func Decibels(sqnr *float64) string {
	switch {
	case sqnr == nil:
		return "-"
	case *sqnr >= numsuite.ExactSQNR:
		return "exact"
	}
	return fmt.Sprintf("%.1f", *sqnr)
}
