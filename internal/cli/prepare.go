package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
	"qtool/internal/text"
)

func init() { commands = append(commands, newPrepareCommand) }

// planFlags say what to prepare a model for.
type planFlags struct {
	backend, recipe string
	exclude         []string
	bitsPerWeight   float64
}

func (f *planFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.backend, "backend", backend.Default, "the target, by `NAME` or as a YAML file; see qtool backends")
	flags.StringVar(&f.recipe, "recipe", recipe.Default, fmt.Sprintf("a YAML file, or a `NAME` among %v", recipe.Recipes.Shipped()))
	flags.StringArrayVar(&f.exclude, "exclude", nil, "keep in float the nodes whose names match `GLOB` (repeatable)")
	flags.Float64Var(&f.bitsPerWeight, "bits-per-weight", 0, "with 4-bit weights and data, lift the most sensitive layers to 8 bits up to a mean of `BITS`")
}

// load reads the backend and the recipe, to which it adds the exclusions.
func (f *planFlags) load() (opts prepare.Options, err error) {
	if opts.Backend, err = backend.Load(f.backend); err != nil {
		return opts, err
	}
	if opts.Recipe, err = recipe.Load(f.recipe); err != nil {
		return opts, err
	}
	if !(f.bitsPerWeight >= 0) {
		return opts, usageErrorf("--bits-per-weight must be positive")
	}
	opts.Recipe.BitsPerWeight = cmp.Or(f.bitsPerWeight, opts.Recipe.BitsPerWeight)
	for _, glob := range f.exclude {
		if glob == "" {
			return opts, usageErrorf("--exclude needs a name or a pattern")
		}
		opts.Recipe.Rules = append(opts.Recipe.Rules, recipe.Rule{Pattern: glob, Settings: recipe.Settings{Float: new(true)}})
	}
	return opts, nil
}

// saveFlags say where a model is written.
type saveFlags struct {
	output   string
	external bool
}

func (f *saveFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write the model to `FILE`")
	cmd.Flags().BoolVar(&f.external, "external-data", false, "put the weights in a file beside the model, even when it is under 2 GB")
}

// open loads the input model, once it is sure that the output can be written without harming it or the other inputs.
func (f *saveFlags) open(path string, otherInputs ...string) (*onnxio.File, error) {
	if f.output == "" {
		return nil, usageErrorf("-o is required")
	}
	file, err := onnxio.Load(path)
	if err != nil {
		return nil, err
	}
	if err := atomicfile.CheckWritable(f.output, append(otherInputs, file.Paths...)...); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// newSpill sets data aside where there must be room for the output anyway.
func (f *saveFlags) newSpill() *onnxio.Spill { return &onnxio.Spill{Folder: filepath.Dir(f.output)} }

func (f *saveFlags) save(m *ir.Model, input *onnxio.File) (size int64, err error) {
	return onnxio.Save(m, f.output, onnxio.SaveOptions{External: f.external, Protect: input.Paths})
}

// floatJob is the start that the commands which take a float model share.
type floatJob struct {
	plan planFlags
	data dataFlags
	save saveFlags
}

func (j *floatJob) add(cmd *cobra.Command) {
	j.save.add(cmd)
	j.plan.add(cmd)
	j.data.add(cmd)
}

// run opens the model, the configs and the data for work.
func (j *floatJob) run(cmd *cobra.Command, path string, work func(*onnxio.File, prepare.Options) error) (err error) {
	file, err := j.save.open(path, j.plan.backend, j.plan.recipe)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	opts, err := j.plan.load()
	if err != nil {
		return err
	}
	j.data.recipePreprocess = opts.Recipe.Preprocess
	data, err := j.data.open(cmd, file.Model)
	if err != nil {
		return err
	}
	if data != nil {
		defer func() { err = errors.Join(err, data.Close()) }()
	}
	opts.Data, opts.Jobs, opts.Spill, opts.Progress = data, j.data.jobs, j.save.newSpill(), progressOf(cmd)
	defer func() { err = errors.Join(err, opts.Spill.Close()) }()
	return work(file, opts)
}

func prepareModel(cmd *cobra.Command, m *ir.Model, path string, opts prepare.Options) (*plan.Plan, error) {
	p, err := prepare.Run(cmd.Context(), m, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, warning := range p.Warnings {
		warnf(cmd, "%s", warning)
	}
	return p, nil
}

func newPrepareCommand() *cobra.Command {
	var job floatJob
	cmd := &cobra.Command{
		Use:   "prepare MODEL -o PREPARED",
		Short: "Simplify a float model and plan its quantization",
		Example: `  qtool prepare model.onnx --data samples.npz -o prepared.onnx
  qtool prepare model.onnx --backend tensorrt --exclude '/head/*' -o prepared.onnx`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return job.run(cmd, args[0], func(file *onnxio.File, opts prepare.Options) error {
				p, err := prepareModel(cmd, file.Model, args[0], opts)
				if err != nil {
					return err
				}
				if _, err := job.save.save(file.Model, file); err != nil {
					return err
				}
				printLayers(cmd.OutOrStdout(), "To quantize", p.Layers)
				printLines(cmd.OutOrStdout(), fmt.Sprintf("Wrote %s for %s, with %s", job.save.output, p.Backend, text.Count(len(p.Observed), "observer")))
				return nil
			})
		},
	}
	job.add(cmd)
	return cmd
}
