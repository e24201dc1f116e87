package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/memory"
	"qtool/internal/onnxio"
	"qtool/internal/recipe"
	"qtool/internal/report"
	"qtool/internal/tune"
)

func init() { commands = append(commands, newSweepCommand) }

type sweepOptions struct {
	plan         planFlags
	data         dataFlags
	tries        []string
	choosing     tune.Choosing
	output, json string
}

func newSweepCommand() *cobra.Command {
	var o sweepOptions
	cmd := &cobra.Command{
		Use:   "sweep MODEL --data PATH [--try RECIPE]... [-o RECIPE]",
		Short: "Try several recipes on every layer in one pass",
		Long: "Quantize a float model by --recipe and by each --try, and measure every layer's own error under all of them.\n" +
			"Each layer gets the first recipe that is as good as its best. Without --try, the observers are compared.",
		Example: "  qtool sweep model.onnx --data samples.npz -o best.yaml\n" +
			"  qtool sweep model.onnx --data samples.npz --try int16-activations --enough 35 -o mixed.yaml",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.plan.add(cmd)
	o.data.add(cmd)
	o.data.work = memory.Comparing
	flags := cmd.Flags()
	flags.StringArrayVar(&o.tries, "try", nil, "another `RECIPE`, by name or as a file, the cheapest first (repeatable)")
	flags.Float64Var(&o.choosing.Tolerance, "tolerance", tune.DefaultChoosing.Tolerance, "count a recipe as good as the best when it is within `DB`")
	flags.Float64Var(&o.choosing.Enough, "enough", tune.DefaultChoosing.Enough, "or when it gives the layer an SQNR of `DB`")
	flags.StringVarP(&o.output, "output", "o", "", "write the recipe with each layer's choice to `FILE`")
	flags.StringVar(&o.json, "json", "", "write the table as JSON to `FILE`, or - for standard output")
	return cmd
}

func (o *sweepOptions) run(cmd *cobra.Command, path string) (err error) {
	if o.data.path == "" {
		return usageErrorf("--data is required")
	}
	if !(o.choosing.Tolerance >= 0) || math.IsNaN(o.choosing.Enough) {
		return usageErrorf("--tolerance and --enough must be numbers, and --tolerance not negative")
	}
	file, err := loadModel(cmd, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := checkDestinations(o.output, o.json); err != nil {
		return err
	}
	opts := tune.SweepOptions{Choosing: o.choosing}
	if opts.Job, err = o.plan.load(); err != nil {
		return err
	}
	if opts.Variants, err = o.variants(opts.Recipe); err != nil {
		return err
	}
	o.data.recipePreprocess, opts.Jobs = opts.Recipe.Preprocess, o.data.jobs
	if opts.Data, err = o.data.open(cmd, file); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, opts.Data.Close()) }()
	opts.Model, opts.Progress = file.Model, progressOf(cmd)
	opts.Spill = &onnxio.Spill{Folder: atomicfile.ScratchFolder(o.output)}
	defer func() { err = errors.Join(err, opts.Spill.Close()) }()
	r, wanted, err := tune.Sweep(cmd.Context(), opts)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, swept := range r.Recipes {
		for _, warning := range swept.Warnings {
			warnf(cmd, "%s: %s", swept.Name, warning)
		}
	}
	err = errors.Join(writeRecipe(cmd, o.output, wanted, "each layer's best choice, from qtool sweep"),
		writeResult(cmd, o.json, func(w io.Writer) error { return report.JSON(w, r) }))
	if o.json == "-" || o.output == "-" {
		return err
	}
	return errors.Join(err, report.Sweep(cmd.OutOrStdout(), r))
}

func (o *sweepOptions) variants(base *recipe.Recipe) ([]tune.Variant, error) {
	short := func(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }
	variants := []tune.Variant{{Name: short(o.plan.recipe), Recipe: base}}
	if o.tries == nil {
		return append(variants, tune.Observers(base)...), nil
	}
	for _, name := range o.tries {
		flags := o.plan
		flags.recipe = name
		opts, err := flags.load()
		if err != nil {
			return nil, err
		}
		variants = append(variants, tune.Variant{Name: short(name), Recipe: opts.Recipe})
	}
	return variants, nil
}

func writeRecipe(cmd *cobra.Command, path string, wanted *recipe.Recipe, description string) error {
	described := *wanted
	described.Description = description
	return writeResult(cmd, path, func(w io.Writer) error {
		yaml, err := described.YAML()
		if err == nil {
			_, err = w.Write(yaml)
		}
		return err
	})
}
