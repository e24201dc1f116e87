package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/report"
	"qtool/internal/tensor"
)

// compareFiles are the things that compare writes.
type compareFiles struct {
	top                   int
	json                  jsonFlag
	csv, html             string
	noPreviews            bool
	tensors               string
	loggedRef, loggedCand string

	saved *dataset.NPZWriter
}

func (f *compareFiles) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVar(&f.top, "top", 6, "print the `N` worst layers; 0 prints all of them in graph order")
	flags.StringVar(&f.json.path, "json", "", "write the report as JSON to `FILE`, or - for standard output")
	flags.StringVar(&f.csv, "csv", "", "write the table of layers to `FILE`, or - for standard output")
	flags.StringVar(&f.html, "html", "", "write the report as one offline page to `FILE`")
	flags.BoolVar(&f.noPreviews, "no-previews", false, "keep the pictures and the text of samples out of the page")
	flags.StringVar(&f.tensors, "save-tensors", "", "save what the loggers see in both models to the .npz `FILE`")
	flags.StringVar(&f.loggedRef, "logged-reference", "", "write a copy of the reference with the loggers as extra outputs to `FILE`")
	flags.StringVar(&f.loggedCand, "logged-candidate", "", "write a copy of the candidate with the loggers as extra outputs to `FILE`")
}

func (f *compareFiles) check() error {
	if f.top < 0 {
		return usageErrorf("--top must not be negative")
	}
	if f.tensors == "-" || f.loggedRef == "-" || f.loggedCand == "-" {
		return usageErrorf("only reports can go to standard output")
	}
	return checkDestinations(f.json.path, f.csv, f.html, f.tensors, f.loggedRef, f.loggedCand)
}

func (f *compareFiles) nameAfter(cmd *cobra.Command, m export.Model) error {
	return nameAfter(cmd, m, &f.csv, &f.html, &f.tensors, &f.loggedRef, &f.loggedCand)
}

// nameAfter gives one of a folder's models files of its own: report.html becomes report.encoder_model.html.
// A stream is left to the last model.
func nameAfter(cmd *cobra.Command, m export.Model, paths ...*string) error {
	stem := strings.ReplaceAll(strings.TrimSuffix(m.Path, filepath.Ext(m.Path)), string(filepath.Separator), ".")
	for _, path := range paths {
		if *path == "" || *path == "-" || atomicfile.IsStream(*path) {
			*path = ""
			continue
		}
		extension := filepath.Ext(*path)
		*path = strings.TrimSuffix(*path, extension) + "." + stem + extension
		if err := filesOf(cmd).writes(*path); err != nil {
			return err
		}
	}
	return nil
}

func (f *compareFiles) writeReports(cmd *cobra.Command, r *numsuite.Report, models []string, data *dataset.Set) error {
	err := errors.Join(
		f.json.write(cmd, r),
		writeResult(cmd, f.csv, func(w io.Writer) error { return report.CSV(w, r) }),
		writeResult(cmd, f.html, func(w io.Writer) error { return report.HTML(w, r, f.setting(cmd, r, models, data)) }),
		writeResult(cmd, f.tensors, f.saved.Write),
	)
	if filesOf(cmd).resultOnStdout() {
		return err
	}
	return errors.Join(err, report.Text(cmd.OutOrStdout(), r, f.top))
}

func (f *compareFiles) setting(cmd *cobra.Command, r *numsuite.Report, models []string, data *dataset.Set) report.Setting {
	ref, cand := models[0], models[1]
	s := report.Setting{
		Title:  filepath.Base(cand) + " against " + filepath.Base(ref),
		Verify: suggestCommand(cmd, []string{"verify", ref, cand}),
		Tune:   suggestCommand(cmd, []string{"tune", ref, "-o", renamed(cand, "tuned")}, "backend", "recipe"),
	}
	// SQNR does not judge a waveform or a language model. Without a target, tune tries what costs nothing.
	if len(r.Outputs) > 0 && metrics.Worst(r.Outputs).Sound == nil && r.Language == nil {
		s.Tune += fmt.Sprintf(" --min-sqnr %g", metrics.GoodSQNR)
	}
	if !f.noPreviews {
		s.Samples = data
	}
	if a := r.Advice; a != nil {
		recipe := report.AdviceFile
		if len(a.Rules) == 0 {
			recipe = a.Recipe
		}
		s.Quantize = suggestCommand(cmd, []string{"quantize", ref, "-o", renamed(cand, "mended"), "--recipe", recipe, "--format", string(a.Form)}, "backend")
	}
	return s
}

func (f *compareFiles) writeModels(cmd *cobra.Command, models []*ir.Model, opts numsuite.Options) error {
	if f.loggedRef == "" && f.loggedCand == "" {
		return nil
	}
	ref, cand, err := match.WithLoggers(models[0], models[1], opts.Rules, opts.Layers)
	if err == nil && f.loggedRef != "" {
		_, err = saveModel(cmd, ref, f.loggedRef, false)
	}
	if err == nil && f.loggedCand != "" {
		_, err = saveModel(cmd, cand, f.loggedCand, false)
	}
	return err
}

func (f *compareFiles) sink() numsuite.Sink {
	if f.tensors == "" {
		return nil
	}
	return f
}

// Start implements numsuite.Sink.
func (f *compareFiles) Start(names []string) (err error) {
	if err := f.close(); err != nil {
		return err
	}
	var keys []string
	for _, name := range names {
		keys = append(keys, "reference:"+name, "candidate:"+name)
	}
	f.saved, err = dataset.NewNPZWriter(atomicfile.ScratchFolder(f.tensors), keys)
	return err
}

// Add implements numsuite.Sink.
func (f *compareFiles) Add(sample, index int, ref, cand *tensor.Tensor) error {
	if err := f.saved.Add(sample, 2*index, ref); err != nil {
		return err
	}
	return f.saved.Add(sample, 2*index+1, cand)
}

func (f *compareFiles) close() error {
	if f.saved == nil {
		return nil
	}
	return f.saved.Close()
}
