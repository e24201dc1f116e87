package cli

import (
	"errors"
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
	"qtool/internal/report"
	"qtool/internal/tensor"
)

// compareFiles are the things that compare writes.
type compareFiles struct {
	top                   int
	json                  jsonFlag
	csv, html             string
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

// nameAfter gives one of a folder's models files of its own: report.html becomes report.encoder_model.html.
// A stream is left to the last model.
func (f *compareFiles) nameAfter(cmd *cobra.Command, m export.Model) error {
	stem := strings.ReplaceAll(strings.TrimSuffix(m.Path, filepath.Ext(m.Path)), string(filepath.Separator), ".")
	for _, path := range []*string{&f.csv, &f.html, &f.tensors, &f.loggedRef, &f.loggedCand} {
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

func (f *compareFiles) writeReports(cmd *cobra.Command, r *numsuite.Report, models []string) error {
	title := filepath.Base(models[1]) + " against " + filepath.Base(models[0])
	err := errors.Join(
		f.json.write(cmd, r),
		writeResult(cmd, f.csv, func(w io.Writer) error { return report.CSV(w, r) }),
		writeResult(cmd, f.html, func(w io.Writer) error { return report.HTML(w, r, title) }),
		writeResult(cmd, f.tensors, f.saved.Write),
	)
	if filesOf(cmd).resultOnStdout() {
		return err
	}
	return errors.Join(err, report.Text(cmd.OutOrStdout(), r, f.top))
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
