package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/convert"
	"qtool/internal/observe"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
)

func init() { commands = append(commands, newConvertCommand) }

// convertFlags are the choices that can wait until after calibration.
type convertFlags struct{ observer, format string }

func (f *convertFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.observer, "observer", "", fmt.Sprintf("choose ranges by `NAME`: %s (default: the recipe's, else %s)",
		strings.Join(observe.Methods, ", "), convert.DefaultObserver))
	cmd.Flags().StringVar(&f.format, "format", "", "write `FORMAT`: qdq, qoperator or fakequant (default: the backend's first)")
}

func (f *convertFlags) check() error {
	if !slices.Contains([]plan.Form{"", plan.QDQ, plan.QOperator, plan.FakeQuant}, plan.Form(f.format)) {
		return usageErrorf("--format %q is not qdq, qoperator or fakequant", f.format)
	}
	if err := (observe.Method{Name: f.observer}).Check(); f.observer != "" && err != nil {
		return usageErrorf("%w", err)
	}
	return nil
}

func (f *convertFlags) applyTo(job pipeline.Job) pipeline.Job {
	job.Form, job.Observer = plan.Form(f.format), f.observer
	return job
}

// saveResult writes a quantized model that came from input, and prints the summary.
func (f *saveFlags) saveResult(cmd *cobra.Command, result *pipeline.Result, input *onnxio.File) (*outcome, error) {
	size, err := f.save(cmd, result.Model)
	if err != nil {
		return nil, err
	}
	if size >= input.Size {
		warnf(cmd, "the result is no smaller than its source: %s", whyNoSmaller(result.Summary))
	}
	printSummary(summaryStream(cmd), result.Summary, f.output, input.Size, size)
	return newOutcome(result.Summary, f.output, input.Size, size), nil
}

type convertOptions struct {
	save    saveFlags
	convert convertFlags
	stats   string
}

func newConvertCommand() *cobra.Command {
	var o convertOptions
	cmd := &cobra.Command{
		Use:   "convert PREPARED [--stats STATS] -o OUT",
		Short: "Write the quantized model from a prepared model and its statistics",
		Example: `  qtool convert prepared.onnx --stats model.stats -o model.int8.onnx
  qtool convert prepared.onnx --stats model.stats --observer minmax --format qoperator -o model.int8.onnx`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.save.add(cmd)
	o.convert.add(cmd)
	cmd.Flags().StringVar(&o.stats, "stats", "", "the statistics `FILE` from qtool calibrate or merge")
	return cmd
}

func (o *convertOptions) run(cmd *cobra.Command, path string) (err error) {
	if err := o.convert.check(); err != nil {
		return err
	}
	file, err := o.save.open(cmd, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	prepared, err := pipeline.Open(file.Model)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var stats *observe.Stats
	switch {
	case o.stats != "":
		if stats, err = observe.Read(o.stats); err != nil {
			return err
		}
		if stats.Model != file.Digest() {
			return fmt.Errorf("%s holds statistics from another model, not from %s; run qtool calibrate on this one", o.stats, path)
		}
		warnOfMissingShards(cmd, stats)
	case len(prepared.Plan.Observed) > 0:
		return usageErrorf("%s has activations to quantize, so it needs --stats from qtool calibrate", path)
	}
	job := o.convert.applyTo(reporting(cmd, pipeline.Job{Spill: o.save.newSpill()}))
	defer func() { err = errors.Join(err, job.Spill.Close()) }()
	result, err := job.Convert(cmd.Context(), prepared, stats)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	_, err = o.save.saveResult(cmd, result, file)
	return err
}
