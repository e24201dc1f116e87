package cli

import (
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"qtool/internal/numsuite/metrics"
	"qtool/internal/report"
	"qtool/internal/tune"
)

// writePage writes --html for the search on the model at path.
func (o *tuneOptions) writePage(cmd *cobra.Command, path string, goal metrics.Goal, r *tune.Result) error {
	page := report.Tuning{
		Title: filepath.Base(path), Written: o.save.output, Goal: goal, Misses: r.Misses,
		Result:  &metrics.Result{Samples: r.HeldOut, Outputs: r.Outputs, Language: r.Language},
		Verify:  suggestCommand(cmd, []string{"verify", path, o.save.output}),
		Compare: suggestCommand(cmd, []string{"compare", path, o.save.output, "--html", "report.html"}, "backend"),
	}
	for _, s := range r.Steps {
		page.Trials = append(page.Trials, report.Trial{Change: s.Change, SQNR: s.SQNR, Drop: s.Drop, Speedup: s.Speedup, Bytes: s.Bytes, Kept: s.Kept})
	}
	return writeResult(cmd, o.html, func(w io.Writer) error { return report.TuningHTML(w, page) })
}
