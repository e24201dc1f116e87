package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"qtool/internal/export"
	"qtool/internal/inspect"
	"qtool/internal/ir"
	"qtool/internal/plan"
)

func init() { commands = append(commands, newInspectCommand) }

type inspectOptions struct {
	plan planFlags
	json jsonFlag
	top  int
}

func newInspectCommand() *cobra.Command {
	var o inspectOptions
	cmd := &cobra.Command{
		Use:   "inspect MODEL|DIR",
		Short: "Say what is in a model, and what a target will make of it",
		Long: `Print a model's inputs, outputs, operators and largest layers, and any operator that qtool cannot run.

With --backend, a quantized model from any tool also gets a forecast: which nodes the target runs on integers, which
fall back to float and why, and where it would compute a wrong result. A float model gets the plan that quantize would
follow, under --recipe and --exclude.`,
		Example: `  qtool inspect model.onnx
  qtool inspect model.int8.onnx --backend onnxruntime
  qtool inspect model.onnx --backend tensorrt --json -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.plan.add(cmd)
	// Without the flag there is no forecast, so the help shows no default.
	cmd.Flags().Lookup("backend").DefValue = ""
	cmd.Flags().StringVar(&o.json.path, "json", "", "write the report as JSON to `FILE`, or - for standard output")
	cmd.Flags().IntVar(&o.top, "top", 5, "print the `N` largest layers, and N names for each finding; 0 prints all")
	return cmd
}

func (o *inspectOptions) run(cmd *cobra.Command, path string) error {
	if o.top < 0 {
		return usageErrorf("--top must not be negative")
	}
	if !export.IsFolder(path) {
		return o.runModel(cmd, path)
	}
	return inFolder(cmd, path, o.json, func(r *folderRun) error {
		if o.json.path != "-" {
			printFolder(cmd.OutOrStdout(), r.Folder)
		}
		for _, m := range r.Models {
			err := r.visit(m, func(json jsonFlag) error {
				each := *o
				each.json, each.plan.siblings = json, r.graphs()
				return each.runModel(cmd, r.Path(m))
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func printFolder(w io.Writer, f *export.Folder) {
	var models []string
	for _, m := range f.Models {
		models = append(models, m.Path)
	}
	printSection(w, "Models", models)
	printSection(w, "Variants, which are passed over", f.Variants)
	printSection(w, "Settings", f.Settings())
}

func (o *inspectOptions) runModel(cmd *cobra.Command, path string) (err error) {
	file, err := loadModel(cmd, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := checkDestinations(o.json.path); err != nil {
		return err
	}
	r, err := inspect.Describe(file.Model, file.Size)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	planned, err := o.forecast(cmd, file.Model, r)
	if err != nil {
		return err
	}
	if planned != nil {
		r.Plan = inspect.PlanOf(planned)
	}
	if o.json.path != "-" {
		printInspection(cmd.OutOrStdout(), r, planned, o.top)
	}
	return o.json.write(cmd, r)
}

// forecast returns the plan of a float or prepared model, or adds to r what the target makes of a quantized one.
func (o *inspectOptions) forecast(cmd *cobra.Command, m *ir.Model, r *inspect.Report) (*plan.Plan, error) {
	changed := cmd.Flags().Changed
	chosen := slices.ContainsFunc([]string{"recipe", "exclude", "remainder"}, changed)
	if chosen && r.Kind != inspect.Float {
		return nil, usageErrorf("--recipe and --exclude are for a float model, and this one is %s", r.Kind)
	}
	if !chosen && !changed("backend") && r.Kind != inspect.Prepared {
		return nil, nil
	}
	job, err := o.plan.load()
	if err != nil {
		return nil, err
	}
	switch r.Kind {
	case inspect.Quantized:
		r.Target, err = inspect.Judge(m, job.Backend)
		return nil, err
	case inspect.Prepared:
		p, err := plan.Read(m)
		if err == nil && changed("backend") && p.Backend != job.Backend.Name {
			err = usageErrorf("this model was prepared for %s; inspect the float model to see the plan for %s", p.Backend, job.Backend.Name)
		}
		return p, err
	}
	if len(r.Unsupported) > 0 {
		warnf(cmd, "there is no plan for a model that qtool cannot run")
		return nil, nil
	}
	job.Model = m
	prepared, err := job.Prepare(cmd.Context())
	if err != nil {
		return nil, err
	}
	return prepared.Plan, nil
}
