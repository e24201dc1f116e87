package report

import (
	"fmt"

	"qtool/internal/numsuite"
	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/recipe"
	"qtool/internal/text"
)

// Verdict sums up a report in one sentence.
func Verdict(r *numsuite.Report) string {
	if len(r.Outputs) == 0 {
		return "Only the weights were compared. Give --data to measure the outputs."
	}
	v := r.Verdict()
	if v.Grade == metrics.Good && metrics.Worst(r.Outputs).Quality() >= metrics.ExactSQNR {
		return "Identical: the outputs do not differ."
	}
	return fmt.Sprintf("%s: %s.", v.Grade, v.Reason)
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
	case *sqnr >= metrics.ExactSQNR:
		return "exact"
	}
	return fmt.Sprintf("%.1f", *sqnr)
}

// percent writes a share for a table.
func percent(share *float64) string {
	if share == nil {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100**share)
}

// findings lists the flags, and what could not be compared.
func findings(r *numsuite.Report, room int) []string {
	var lines, ofLayers []string
	for _, o := range r.Outputs {
		for _, f := range o.Flags {
			lines = append(lines, fmt.Sprintf("Output %q %s.", o.Name, f.Message))
		}
	}
	for _, l := range r.Layers {
		for _, f := range l.Flags {
			ofLayers = append(ofLayers, fmt.Sprintf("Layer %q %s.", l.Name, f.Message))
		}
	}
	if lines = append(lines, ofLayers...); len(lines) > room+1 {
		lines = append(lines[:room], fmt.Sprintf("%d more flags are in the full reports.", len(lines)-room))
	}
	for i, nodes := range [][]match.Node{r.Unmatched.Reference, r.Unmatched.Candidate} {
		var names []string
		for _, n := range nodes {
			names = append(names, n.Name)
		}
		if names != nil {
			lines = append(lines, fmt.Sprintf("Unmatched in the %s: %s.", []string{"reference", "candidate"}[i], text.Some(names, room)))
		}
	}
	for _, note := range r.Notes {
		lines = append(lines, "Note: "+note+".")
	}
	return lines
}

func adviceSentence(a *advice.Advice) string {
	base := "the default recipe"
	if a.Recipe != recipe.Default {
		base = "the recipe " + a.Recipe
	}
	gain := fmt.Sprintf("%q from %.1f to about %.1f dB (built for %s on %s, scored on %s)",
		a.Output, a.Before, a.After, a.Backend, text.Count(a.Calibrated, "sample"), text.Count(a.Samples, "other"))
	if len(a.Rules) == 0 {
		return fmt.Sprintf("With no rules added, %s should take %s.", base, gain)
	}
	return fmt.Sprintf("Added to %s, these rules should take %s:", base, gain)
}

// causesSentence divides the outputs' error, or without shares the sum of the layers' own errors, each relative to its
// signal. It is empty without any.
func causesSentence(r *numsuite.Report) string {
	var sum numsuite.Causes
	var total float64
	subject := "All own errors together"
	for _, l := range r.Layers {
		if c := l.Causes; c != nil {
			noise := metrics.NoiseShare(*l.LocalSQNR)
			if l.OutputShare != nil {
				noise, subject = *l.OutputShare, "The outputs' error by cause"
			}
			sum.Weights, sum.Rounding, sum.Clipping = sum.Weights+noise*c.Weights, sum.Rounding+noise*c.Rounding, sum.Clipping+noise*c.Clipping
			total += noise
		}
	}
	if sum == (numsuite.Causes{}) {
		return ""
	}
	return fmt.Sprintf("%s: weight rounding %.0f%%, activation rounding %.0f%%, clipping %.0f%%",
		subject, 100*sum.Weights/total, 100*sum.Rounding/total, 100*sum.Clipping/total)
}
