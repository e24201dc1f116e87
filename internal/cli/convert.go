package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/convert"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/onnxio"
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

func (f *convertFlags) options() (convert.Options, error) {
	opts := convert.Options{Format: plan.Form(f.format), Observer: f.observer}
	if !slices.Contains([]plan.Form{"", plan.QDQ, plan.QOperator, plan.FakeQuant}, opts.Format) {
		return opts, usageErrorf("--format %q is not qdq, qoperator or fakequant", f.format)
	}
	if err := (observe.Method{Name: f.observer}).Check(); f.observer != "" && err != nil {
		return opts, usageErrorf("%w", err)
	}
	return opts, nil
}

// convertAndSave quantizes m, which came from input, writes it and prints the summary.
func (f *saveFlags) convertAndSave(cmd *cobra.Command, m *ir.Model, input *onnxio.File, p *plan.Plan, stats *observe.Stats, opts convert.Options) error {
	opts.Progress = progressOf(cmd)
	summary, err := convert.Apply(cmd.Context(), m, p, stats, opts)
	if err != nil {
		return fmt.Errorf("%s: %w", input.Paths[0], err)
	}
	for _, warning := range summary.Warnings {
		warnf(cmd, "%s", warning)
	}
	size, err := f.save(m, input)
	if err != nil {
		return err
	}
	printSummary(cmd.OutOrStdout(), summary, f.output, input.Size, size)
	return nil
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
	opts, err := o.convert.options()
	if err != nil {
		return err
	}
	file, err := o.save.open(path, o.stats)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	p, err := plan.Read(file.Model)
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
	case len(p.Observed) > 0:
		return usageErrorf("%s has activations to quantize, so it needs --stats from qtool calibrate", path)
	}
	opts.Spill = o.save.newSpill()
	defer func() { err = errors.Join(err, opts.Spill.Close()) }()
	return o.save.convertAndSave(cmd, file.Model, file, p, stats, opts)
}
