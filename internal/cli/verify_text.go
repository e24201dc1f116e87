package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"qtool/internal/numsuite/metrics"
	"qtool/internal/report"
	"qtool/internal/text"
	"qtool/internal/verify"
)

// verifiedOutputs and verifiedNames bound the lists that are printed. The JSON has all.
const verifiedOutputs, verifiedNames = 8, 4

func printVerified(w io.Writer, r *verify.Report) {
	say := func(format string, args ...any) { printLines(w, fmt.Sprintf(format, args...)) }
	say("In ONNX Runtime %s, provider %s, on %s:", r.Runtime.Version, r.Runtime.Provider, text.Count(r.Samples, "sample"))
	printWorstOutputs(w, r.Outputs, verifiedOutputs, func(out metrics.Output) string {
		if out.Sound != nil {
			return out.Figure()
		}
		return fmt.Sprintf("%s, cosine %.5f", out.Figure(), out.Cosine)
	})
	if r.Language != nil {
		say("  %s", report.Language(r.Language))
	}
	if a := r.Accuracy; a != nil {
		say("  Top-1 agreement %.1f%%; accuracy drop %.1f points", a.Agreement.Percent, a.Drop.Percent)
	}
	verdict := r.Verdict()
	say("  %s: %s", verdict.Grade, verdict.Reason)
	say("  Speed: %.2f times the reference's (%.3g ms a sample, from %.3g, on %s)",
		r.Speedup, r.CandidateMS, r.ReferenceMS, text.Count(r.Threads, "thread"))
	if r.ReferenceBytes > 0 {
		say("  Size: %s, from %s", humanize.Bytes(uint64(r.CandidateBytes)), humanize.Bytes(uint64(r.ReferenceBytes)))
	}
	names := map[string][]string{}
	for _, l := range r.Layers {
		names[l.Arithmetic] = append(names[l.Arithmetic], l.Name)
	}
	say("  Layers: %d on integer kernels, %d weight-only, %d in float", len(names[verify.Integer]), len(names[verify.WeightOnly]), len(names[verify.Float]))
	if names[verify.Float] != nil {
		say("  In float: %s", text.Some(names[verify.Float], verifiedNames))
	}
	for _, provider := range slices.Sorted(maps.Keys(r.Providers)) {
		if r.Runtime.Provider != "cpu" {
			say("  Provider %s ran %s", provider, text.Count(r.Providers[provider], "kernel"))
		}
	}
	switch e := r.Engine; {
	case e == nil:
	case e.Agrees:
		say("qtool's engine agrees with the runtime")
	default:
		say("qtool's engine DISAGREES: on %s it gives %.1f dB for %q, and the runtime %.1f",
			text.Count(e.Samples, "sample"), e.SQNR, e.Output, e.RuntimeSQNR)
		if d := r.Difference; d != nil {
			say("The first layer that differs is %q (%s): from the same inputs, the two results are %.1f dB apart", d.Name, d.Op, d.SQNR)
		} else {
			say("No layer was found that differs when it runs alone")
		}
	}
	for _, note := range r.Notes {
		say("Note: %s", note)
	}
}
