package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"qtool/internal/convert"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/plan"
	"qtool/internal/report"
	"qtool/internal/text"
)

// outcome is what quantize says of one model, in its last lines and as --json.
type outcome struct {
	Format      int              `json:"format"`
	Output      string           `json:"output"`
	Form        plan.Form        `json:"form"`
	Bytes       int64            `json:"bytes"`
	SourceBytes int64            `json:"source_bytes"`
	Quantized   []layerGroup     `json:"quantized"`
	Float       []layerGroup     `json:"float"`
	Choice      *plan.Choice     `json:"choice"`
	Remainder   *plan.Remainder  `json:"remainder,omitempty"`
	Weights     convert.Coverage `json:"weights"`
	// Verdict rests on Check. Both are nil when Unchecked says why there is none.
	Verdict   *metrics.Verdict `json:"verdict"`
	Check     *metrics.Result  `json:"check"`
	Unchecked string           `json:"unchecked,omitempty"`
	// Next is the command to run when the verdict is not good, or there was no data for one.
	Next string `json:"next,omitempty"`
}

func newOutcome(s *convert.Summary, output string, before, after int64) *outcome {
	o := &outcome{Format: numsuite.Format, Output: output, Form: s.Form, Bytes: after, SourceBytes: before, Choice: s.Choice, Weights: s.Coverage}
	o.Remainder = s.Remainder
	o.Quantized, o.Float = groupLayers(worthListing(s.Layers))
	o.Weights.Float = append([]convert.FloatWeight{}, o.Weights.Float...)
	return o
}

// listedOutputs is how many outputs a summary names.
const listedOutputs = 3

// printWorstOutputs names the worst of the outputs that decide the verdict, and says how many it leaves out.
func printWorstOutputs(w io.Writer, outputs []metrics.Output, most int, figures func(metrics.Output) string) {
	worst := slices.SortedStableFunc(slices.Values(metrics.Deciding(outputs)), func(a, b metrics.Output) int { return cmp.Compare(a.Quality(), b.Quality()) })
	worst = worst[:min(len(worst), most)]
	for _, out := range worst {
		printLines(w, fmt.Sprintf("  Output %q: %s", out.Name, figures(out)))
	}
	if len(worst) < len(outputs) {
		printLines(w, fmt.Sprintf("  and %s, which --json has", text.Count(len(outputs)-len(worst), "other output")))
	}
}

func (o *outcome) printVerdict(w io.Writer) {
	r := o.Check
	if r == nil {
		printLines(w, "Not checked: "+o.Unchecked)
		return
	}
	printLines(w, fmt.Sprintf("Checked on %s:", text.Count(r.Samples, "calibration sample")))
	if r.Language != nil {
		printLines(w, "  "+report.Language(r.Language))
	} else {
		printWorstOutputs(w, r.Outputs, listedOutputs, metrics.Output.Figure)
	}
	printLines(w, fmt.Sprintf("%s: %s", o.Verdict.Grade, o.Verdict.Reason))
}

// nextCommand is empty for a good result.
func nextCommand(cmd *cobra.Command, verdict *metrics.Verdict, source, result string) string {
	words := []string{"compare", source, result, "--html", "report.html"}
	switch {
	case !cmd.Flags().Changed("data"):
		words = append(words, "--data", "SAMPLES")
	case verdict == nil || verdict.Grade == metrics.Good:
		return ""
	}
	return suggestCommand(cmd, words, "backend", "recipe")
}

func printNext(w io.Writer, verdict *metrics.Verdict, command string) {
	switch {
	case command == "":
	case verdict == nil:
		printLines(w, "To check it: "+command)
	default:
		printLines(w, "To see which layers lose the most, and the remedy: "+command)
	}
}

// printClosing ends the summary of a folder that quantize has written.
func (r *folderRun) printClosing(output string) {
	var before, after int64
	var last *outcome
	var verdicts []metrics.Verdict
	for _, m := range r.report.Models {
		var quantized bool
		if last, quantized = m.Report.(*outcome); !quantized {
			return
		}
		if before, after = before+last.SourceBytes, after+last.Bytes; last.Verdict != nil {
			verdicts = append(verdicts, *last.Verdict)
		}
	}
	if r.report.Generation != nil {
		verdicts = []metrics.Verdict{r.report.Generation.Verdict()}
	}
	w, verdict := summaryStream(r.cmd), worstVerdict(verdicts)
	if len(r.report.Models) > 1 {
		printLines(w, "Its models together: "+sizeChange(before, after))
	}
	r.report.Verdict, r.report.Next = verdict, nextCommand(r.cmd, verdict, r.Root, output)
	printNext(w, verdict, r.report.Next)
}

// worstVerdict is nil when there are none.
func worstVerdict(verdicts []metrics.Verdict) *metrics.Verdict {
	for _, grade := range []metrics.Grade{metrics.Poor, metrics.Fair, metrics.Good} {
		if i := slices.IndexFunc(verdicts, func(v metrics.Verdict) bool { return v.Grade == grade }); i >= 0 {
			return &verdicts[i]
		}
	}
	return nil
}
