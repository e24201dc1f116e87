package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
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
	quantized, float := groupLayers(layers)
	if len(quantized) == 0 {
		printLines(w, heading+": nothing")
	}
	printGroups(w, heading, quantized)
	printGroups(w, "In float", float)
}

func quantizesAny(layers []plan.Layer) bool {
	return slices.ContainsFunc(layers, func(l plan.Layer) bool { return l.Mode != plan.Float })
}

// printTypes is printLayers, and says which nodes stay float32 where the others get 16 bits.
func printTypes(w io.Writer, heading string, layers []plan.Layer, r *plan.Remainder) {
	if r == nil || quantizesAny(layers) {
		printLayers(w, heading, layers)
	}
	if r == nil {
		return
	}
	line := fmt.Sprintf("Floats are %s", r.Type)
	if r.Samples > 0 {
		line += fmt.Sprintf(", which alone gives %.1f dB on %s", r.SQNR, text.Count(r.Samples, "calibration sample"))
	}
	printLines(w, line)
	names, wide := map[string][]string{}, map[string][]plan.Layer{}
	for _, n := range r.Wide {
		names[n.Reason] = append(names[n.Reason], n.Name)
	}
	for _, n := range r.Wide {
		key := fmt.Sprintf("%s (%s)", n.Reason, text.Some(names[n.Reason], namedLifts))
		wide[key] = append(wide[key], plan.Layer{Name: n.Name, Op: n.Op})
	}
	printGroups(w, "In float32", countGroups(wide, nil))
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
	case w.Scheme.Format.HasCoarseScales():
		what := map[bool]string{true: "weights and inputs", false: "weights"}[w.BlockInput]
		parts = append(parts, fmt.Sprintf("%s %s in blocks of %d, with %s scales", w.Scheme.Format.Type, what, w.Scheme.Block, w.Scheme.Format.Scales))
	case w.InBlocks():
		parts = append(parts, fmt.Sprintf("%s weights in blocks of %d", w.Scheme.Format.Type, w.Scheme.Block))
	case w.Scheme.Granularity == quant.PerChannel:
		parts = append(parts, fmt.Sprintf("%s weights per channel", w.Scheme.Format.Type))
	default:
		parts = append(parts, fmt.Sprintf("%s weights per tensor", w.Scheme.Format.Type))
	}
	return strings.Join(parts, ", ")
}

func printGroups(w io.Writer, heading string, groups []layerGroup) {
	if len(groups) > 0 {
		printLines(w, heading+":")
	}
	for _, group := range groups {
		var counts []string
		for _, count := range group.Operators {
			counts = append(counts, count.String())
		}
		printLines(w, text.Printable(fmt.Sprintf("  %s: %s", text.Some(counts, 6), group.Treatment)))
	}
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

const (
	// A weight is large from a hundredth of the bytes of all, if it has leastLarge, and from alwaysLarge in any model.
	leastLarge  = 4 << 10
	alwaysLarge = 1 << 20
)

// describeFloatShare counts what stayed float by bytes and by arithmetic.
func describeFloatShare(c convert.Coverage) string {
	line := fmt.Sprintf("Still float: %s of %s of weights", share(float64(c.Bytes-c.QuantizedBytes), float64(c.Bytes)), humanize.Bytes(uint64(c.Bytes)))
	if c.MultiplyAdds > 0 {
		line += fmt.Sprintf(", and %s of the multiply-adds with weights", share(c.MultiplyAdds-c.QuantizedMultiplyAdds, c.MultiplyAdds))
	}
	return line
}

func printLargeFloatWeights(w io.Writer, c convert.Coverage) {
	var large []string
	for _, f := range c.Float {
		if f.Bytes >= min(max(c.Bytes/100, leastLarge), alwaysLarge) {
			large = append(large, describeFloatWeight(f))
		}
	}
	printSection(w, "Large weights that stayed float", large)
}

// share rounds up, so that 0% means none.
func share(part, whole float64) string { return fmt.Sprintf("%.0f%%", math.Ceil(100*part/whole)) }

func describeFloatWeight(f convert.FloatWeight) string {
	return text.Printable(fmt.Sprintf("%s (%s) of %s: %s", f.Name, humanize.Bytes(uint64(f.Bytes)), f.Reader, f.Reason))
}

// whyNoSmaller explains a file that quantizing did not shrink.
func whyNoSmaller(s *convert.Summary) string {
	switch c := s.Coverage; {
	case s.Remainder != nil && !quantizesAny(s.Layers):
		return "its weights had 16 bits already, or stay float32"
	case s.Form == plan.FakeQuant:
		return "the fakequant format keeps float weights, which the target quantizes"
	case 2*c.QuantizedBytes < c.Bytes:
		return "most of its weights stayed float, the largest being " + describeFloatWeight(c.Float[0])
	case c.Bytes == 0:
		return "it has no float weights to shrink"
	}
	return fmt.Sprintf("the scales, the added nodes and any copies of shared weights outweigh what its %s of weights save", humanize.Bytes(uint64(s.Coverage.Bytes)))
}

func printSummary(w io.Writer, s *convert.Summary, path string, before, after int64) {
	printTypes(w, "Quantized", worthListing(s.Layers), s.Remainder)
	printChoice(w, s.Choice)
	if s.BlockWeights > 0 {
		printLines(w, fmt.Sprintf("Weights in blocks: %s, at %.2f bits each with their scales", humanize.Comma(int64(s.BlockWeights)), s.BlockBits/float64(s.BlockWeights)))
	}
	if len(s.Caches) > 0 {
		printLines(w, fmt.Sprintf("The keys and values of %s are %s, as inputs and as outputs", text.Count(len(s.Caches), "cache"), s.Caches[0].Type))
	}
	for _, port := range s.Boundary {
		side := map[bool]string{true: "Input", false: "Output"}[port.Input]
		printLines(w, fmt.Sprintf("%s %q is %s, with scale %v and zero point %d", side, port.Name, port.Type, port.Scale, port.Zero))
	}
	// In a model that is only converted to 16 bits, every weight is meant to stay float.
	onlyHalves := s.Remainder != nil && !quantizesAny(s.Layers)
	if !onlyHalves {
		printLargeFloatWeights(w, s.Coverage)
	}
	printLines(w, fmt.Sprintf("\nWrote %s (%s): %s", path, s.Form, sizeChange(before, after)))
	if s.Coverage.Bytes > 0 && !onlyHalves {
		printLines(w, describeFloatShare(s.Coverage))
	}
}

func sizeChange(before, after int64) string {
	return fmt.Sprintf("%s, from %s (%.3f)", humanize.Bytes(uint64(after)), humanize.Bytes(uint64(before)), float64(after)/float64(before))
}
