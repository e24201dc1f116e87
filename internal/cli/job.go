package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/backend"
	"qtool/internal/export"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

// planFlags say what to prepare a model for.
type planFlags struct {
	// siblings are the models of the export that the command was given.
	siblings []*ir.Model

	backend, recipe string
	exclude         []string
	remainder       string
	quantizeCache   bool
	bitsPerWeight   float64
}

func (f *planFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.backend, "backend", backend.Default, "the target, by `NAME` or as a YAML file; see qtool backends")
	flags.StringVar(&f.recipe, "recipe", recipe.Default, fmt.Sprintf("a YAML file, or a `NAME` among %v", recipe.Recipes.Shipped()))
	flags.StringArrayVar(&f.exclude, "exclude", nil, "keep in float32 the nodes whose names match `GLOB` (repeatable)")
	flags.StringVar(&f.remainder, "remainder", "", "the `TYPE` of whatever is not quantized: float32, float16 or bfloat16 (default: the recipe's, or else the backend's)")
	flags.BoolVar(&f.quantizeCache, "quantize-cache", false, "hold the key-value caches of GroupQueryAttention in int8; needs data")
	flags.Float64Var(&f.bitsPerWeight, "bits-per-weight", 0, "with 2-bit or 4-bit weights and data, spend bits where they do most good, up to a mean of `BITS`")
}

// load reads the backend and the recipe, to which it adds the exclusions.
func (f *planFlags) load() (job pipeline.Job, err error) {
	job.Siblings = f.siblings
	if job.Backend, err = backend.Load(f.backend); err != nil {
		return job, err
	}
	if job.Recipe, err = recipe.Load(f.recipe); err != nil {
		return job, err
	}
	if !(f.bitsPerWeight >= 0) {
		return job, usageErrorf("--bits-per-weight must be positive")
	}
	job.Recipe.BitsPerWeight = cmp.Or(f.bitsPerWeight, job.Recipe.BitsPerWeight)
	if t := &job.Recipe.Remainder; f.remainder != "" && (t.UnmarshalText([]byte(f.remainder)) != nil || *t != tensor.Float32 && !t.IsHalf()) {
		return job, usageErrorf("--remainder must be float32, float16 or bfloat16")
	}
	if f.quantizeCache {
		job.Recipe.Cache = tensor.Int8
	}
	for _, glob := range f.exclude {
		if glob == "" {
			return job, usageErrorf("--exclude needs a name or a pattern")
		}
		job.Recipe.Rules = append(job.Recipe.Rules, recipe.Rule{Pattern: glob, Settings: recipe.Settings{Float: new(true), Float32: new(true)}})
	}
	return job, nil
}

// saveFlags say where a model is written.
type saveFlags struct {
	output   string
	external bool
	// draft, if set, takes the result in the place of its model, and output is where that will be.
	draft *export.Draft
	model export.Model
	// journal is set once the work has begun.
	journal prepare.Journal
}

func (f *saveFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write the model to `FILE`")
	cmd.Flags().BoolVar(&f.external, "external-data", false, "put the weights in a file beside the model, even when it is under 2 GB")
}

// open loads the input model, and makes sure that the output can be written.
func (f *saveFlags) open(cmd *cobra.Command, path string) (*onnxio.File, error) {
	if f.output == "" {
		return nil, usageErrorf("-o is required")
	}
	if f.draft == nil {
		if err := atomicfile.CheckWritable(f.output); err != nil {
			return nil, err
		}
	}
	return loadModel(cmd, path)
}

// newSpill sets data aside where there must be room for the output anyway.
func (f *saveFlags) newSpill() *onnxio.Spill {
	if f.draft != nil {
		return &onnxio.Spill{Folder: f.draft.Root()}
	}
	return &onnxio.Spill{Folder: atomicfile.ScratchFolder(f.output)}
}

func (f *saveFlags) save(cmd *cobra.Command, m *ir.Model) (size int64, err error) {
	if f.draft != nil {
		return f.draft.Save(f.model, m, f.external)
	}
	return saveModel(cmd, m, f.output, f.external)
}

// jobFlags are the flags of the commands that take a float model and write a model.
type jobFlags struct {
	plan   planFlags
	data   dataFlags
	save   saveFlags
	inputs fixingFlags
}

func (f *jobFlags) add(cmd *cobra.Command) {
	f.save.add(cmd)
	f.plan.add(cmd)
	f.data.add(cmd)
	f.inputs.add(cmd)
	f.data.work = memory.Quantizing
}

// run opens the model, the configs and the data for work.
func (f *jobFlags) run(cmd *cobra.Command, path string, work func(*onnxio.File, pipeline.Job) error) (err error) {
	file, err := f.save.open(cmd, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := f.inputs.apply(file.Model); err != nil {
		return err
	}
	job, err := f.plan.load()
	if err != nil {
		return err
	}
	f.data.recipePreprocess = job.Recipe.Preprocess
	data, err := f.data.open(cmd, file)
	if err != nil {
		return err
	}
	if data != nil {
		defer func() { err = errors.Join(err, data.Close()) }()
	}
	job.Model, job.Data, job.Jobs = file.Model, data, f.data.jobs
	job.Task = f.data.task
	job.Spill = f.save.newSpill()
	defer func() { err = errors.Join(err, job.Spill.Close()) }()
	return f.save.resumable(cmd, func() error {
		job.Journal = f.save.journal
		return work(file, reporting(cmd, job))
	})
}

// reporting returns the job with its progress and warnings sent to the command's standard error.
func reporting(cmd *cobra.Command, job pipeline.Job) pipeline.Job {
	job.Progress = progressOf(cmd)
	job.Warn = func(warning string) { warnf(cmd, "%s", warning) }
	return job
}
