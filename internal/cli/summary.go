package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"qtool/internal/convert"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/text"
)

// printLayers says what is quantized, and what stays float and why.
func printLayers(w io.Writer, heading string, layers []plan.Layer) {
	quantized, float := map[string][]plan.Layer{}, map[string][]plan.Layer{}
	for _, l := range layers {
		if l.Mode == plan.Float {
			float[l.Reason] = append(float[l.Reason], l)
		} else {
			quantized[describeTypes(l)] = append(quantized[describeTypes(l)], l)
		}
	}
	if len(quantized) == 0 {
		printLines(w, heading+": nothing")
	}
	printGroups(w, heading, quantized)
	printGroups(w, "In float", float)
}

func describeTypes(l plan.Layer) string {
	var parts []string
	if l.Mode == plan.Storage {
		parts = append(parts, "computed in float")
	}
	if l.Mode.QuantizesActivations() {
		parts = append(parts, fmt.Sprintf("%s %s activations", l.Mode, l.Activation.Format.Type))
	}
	switch w := l.Weight(); {
	case w == nil:
	case w.InBlocks():
		parts = append(parts, fmt.Sprintf("%s weights in blocks of %d", w.Scheme.Format.Type, w.Scheme.Block))
	case w.Scheme.Granularity == quant.PerChannel:
		parts = append(parts, fmt.Sprintf("%s weights per channel", w.Scheme.Format.Type))
	default:
		parts = append(parts, fmt.Sprintf("%s weights per tensor", w.Scheme.Format.Type))
	}
	return strings.Join(parts, ", ")
}

func printGroups(w io.Writer, heading string, groups map[string][]plan.Layer) {
	if len(groups) > 0 {
		printLines(w, heading+":")
	}
	for _, key := range largestFirst(groups) {
		byOp := map[string][]plan.Layer{}
		for _, l := range groups[key] {
			byOp[l.Op] = append(byOp[l.Op], l)
		}
		var counts []string
		for _, op := range largestFirst(byOp) {
			counts = append(counts, fmt.Sprintf("%d %s", len(byOp[op]), text.Printable(op)))
		}
		printLines(w, fmt.Sprintf("  %s: %s", text.Some(counts, 6), text.Printable(key)))
	}
}

func largestFirst(groups map[string][]plan.Layer) []string {
	return slices.SortedFunc(maps.Keys(groups), func(a, b string) int {
		return cmp.Or(len(groups[b])-len(groups[a]), cmp.Compare(a, b))
	})
}

// namedLifts is how many of the layers that were lifted for accuracy the summary names.
const namedLifts = 3

// printChoice says what was lifted and why, and what the check of that found.
func printChoice(w io.Writer, c *plan.Choice) {
	if c == nil {
		return
	}
	forAccuracy := slices.DeleteFunc(slices.Clone(c.Lifts), func(l plan.Lift) bool { return l.ForSpeed })
	if count := len(c.Lifts) - len(forAccuracy); count > 0 {
		printLines(w, fmt.Sprintf("Lifted for speed: %s, where static integers would gain nothing on the target", text.Count(count, "layer")))
	}
	if len(forAccuracy) > 0 {
		slices.SortStableFunc(forAccuracy, func(a, b plan.Lift) int { return cmp.Compare(b.OutputShare, a.OutputShare) })
		names := make([]string, len(forAccuracy))
		for i, l := range forAccuracy {
			names[i] = fmt.Sprintf("%s to %s (%.0f%%)", l.Name, l.To, 100*l.OutputShare)
		}
		printLines(w, fmt.Sprintf("Lifted for accuracy, with their shares of the outputs' error: %s", text.Some(names, namedLifts)))
	}
	if c.Samples > 0 {
		printLines(w, fmt.Sprintf("The choice aimed at %g dB, and gave %.1f dB on %s", c.Aim, c.SQNR, text.Count(c.Samples, "held-out sample")))
	}
}

func printSummary(w io.Writer, s *convert.Summary, path string, before, after int64) {
	printLayers(w, "Quantized", s.Layers)
	printChoice(w, s.Choice)
	if s.BlockWeights > 0 {
		printLines(w, fmt.Sprintf("Weights in blocks: %s, at %.2f bits each with their scales", humanize.Comma(int64(s.BlockWeights)), s.BlockBits/float64(s.BlockWeights)))
	}
	for _, port := range s.Boundary {
		side := map[bool]string{true: "Input", false: "Output"}[port.Input]
		printLines(w, fmt.Sprintf("%s %q is %s, with scale %v and zero point %d", side, port.Name, port.Type, port.Scale, port.Zero))
	}
	printLines(w, fmt.Sprintf("Wrote %s (%s): %s, from %s (%.3f)",
		path, s.Form, humanize.Bytes(uint64(after)), humanize.Bytes(uint64(before)), float64(after)/float64(before)))
}
