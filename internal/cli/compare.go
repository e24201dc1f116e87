package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/advice"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/recipe"
	"qtool/internal/text"
)

func init() { commands = append(commands, newCompareCommand) }

var allViews = []string{"weights", "propagation", "shadow"}

type compareOptions struct {
	data    dataFlags
	goal    goalFlags
	files   compareFiles
	runtime runtimeFlags

	backend, recipe              string
	views, ignore                []string
	layers, related              []string
	inputs, saturation, noAdvice bool
}

func newCompareCommand() *cobra.Command {
	var o compareOptions
	cmd := &cobra.Command{
		Use:   "compare REFERENCE CANDIDATE [--data PATH]",
		Short: "Find the layers in which a quantized model loses accuracy, and why",
		Long: "Compare a quantized model, from any tool, with its float reference, layer by layer.\n\n" +
			"Each layer gets the error of its weights, its own error on the reference's inputs, and the error accumulated\n" +
			"when both models run whole. Without --data only the weights are compared.\n" +
			"Two export folders are compared model by model.",
		Example: "  qtool compare model.onnx model.int8.onnx --data samples.npz --html report.html\n" +
			"  qtool compare model.onnx model.int8.onnx --data photos/ --labels labels.csv --max-accuracy-drop 1",
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.runtime.around(cmd, false, func() error { return o.run(cmd, args) })
		},
	}
	o.data.add(cmd)
	o.goal.add(cmd)
	o.files.add(cmd)
	o.runtime.addWithEngine(cmd)
	flags := cmd.Flags()
	flags.StringSliceVar(&o.views, "views", allViews, "the `VIEWS` to measure for each layer, or none")
	flags.StringArrayVar(&o.layers, "layers", nil, "measure only the layers with a node that matches `GLOB` (repeatable)")
	flags.BoolVar(&o.inputs, "inputs", false, "put loggers on the layers' inputs too")
	flags.StringArrayVar(&o.related, "related", nil, "operator `TYPES`, joined by commas, that can stand for each other (repeatable)")
	flags.StringSliceVar(&o.ignore, "ignore", nil, "operator `TYPES` that make no layer of their own and may be in one model only")
	flags.BoolVar(&o.saturation, "saturation", false, "count the sums that would saturate on x86 processors without VNNI")
	flags.BoolVar(&o.noAdvice, "no-advice", false, "do not try remedies")
	flags.StringVar(&o.backend, "backend", backend.Default, "try remedies and estimate times for this target, by `NAME` or as a YAML file")
	flags.StringVar(&o.recipe, "recipe", "", "try remedies as rules added to this recipe, by `NAME` or as a file (default: the shipped one most like the candidate)")
	return cmd
}

// options checks the flags, and returns what they ask for.
func (o *compareOptions) options(cmd *cobra.Command, goal metrics.Goal) (numsuite.Options, error) {
	opts := numsuite.Options{
		Weights: slices.Contains(o.views, "weights"), Propagation: slices.Contains(o.views, "propagation") || o.inputs || o.files.tensors != "",
		Shadows: slices.Contains(o.views, "shadow"), Inputs: o.inputs, Saturation: o.saturation, Histograms: o.files.html != "",
		Scoring: metrics.Scoring{Accuracy: o.goal.labels != "" || goal.MaxDrop != nil}, Jobs: o.data.jobs,
	}
	for _, view := range o.views {
		if view != "none" && !slices.Contains(allViews, view) {
			return opts, usageErrorf("--views: there is no view %q%s", view, text.Suggest(view, allViews))
		}
	}
	for _, flag := range []string{"labels", "min-sqnr", "min-cosine", "max-accuracy-drop", "max-spectral-distance", "inputs", "saturation", "save-tensors"} {
		if o.data.path == "" && cmd.Flags().Changed(flag) {
			return opts, usageErrorf("--%s needs --data", flag)
		}
	}
	if o.data.path == "" && !opts.Weights {
		return opts, usageErrorf("without --data, only the weights view can be measured")
	}
	for _, glob := range o.layers {
		opts.Layers = append(opts.Layers, match.Selector{Text: glob, Pattern: recipe.Glob(glob)})
	}
	opts.Ignore = o.ignore
	for _, set := range o.related {
		if opts.Related = append(opts.Related, strings.Split(set, ",")); !strings.Contains(set, ",") {
			return opts, usageErrorf("--related %s: want two or more operator types, joined by commas", set)
		}
	}
	opts.Runner = o.runtime.runner()
	if opts.Runner != nil {
		if o.saturation || opts.Shadows && cmd.Flags().Changed("views") {
			return opts, usageErrorf("the shadow view and --saturation need --engine %s", ownEngine)
		}
		opts.Shadows = false
	}
	if opts.Runner != nil {
		return opts, nil
	}
	remedies, err := o.adviceOptions()
	if err != nil {
		return opts, err
	}
	if o.files.html != "" {
		opts.Costs = remedies.Backend.CostTable()
	}
	if !o.noAdvice {
		opts.Advice = remedies
	}
	return opts, nil
}

// adviceOptions reads the backend and the recipe now, so that a mistake in either shows before the long run.
func (o *compareOptions) adviceOptions() (*advice.Options, error) {
	if o.recipe != "" {
		if _, err := recipe.Load(o.recipe); err != nil {
			return nil, err
		}
	}
	target, err := backend.Load(o.backend)
	return &advice.Options{Below: max(metrics.GoodSQNR, o.goal.minSQNR), Backend: target, Recipe: o.recipe}, err
}

func (o *compareOptions) run(cmd *cobra.Command, paths []string) error {
	goal, err := o.goal.goal(cmd)
	if err != nil {
		return err
	}
	opts, err := o.options(cmd, goal)
	if err != nil {
		return err
	}
	if opts.Propagation || opts.Shadows {
		o.data.work = memory.Comparing
	}
	if !export.IsFolder(paths[0]) {
		return o.runModels(cmd, paths, goal, opts)
	}
	return eachPair(cmd, paths, o.data, opts.Runner, o.files.json, func(step pairStep) error {
		each := *o
		each.data, each.files.json = step.data, step.json
		if !step.last {
			if err := each.files.nameAfter(cmd, step.Model); err != nil {
				return err
			}
		}
		return each.runModels(cmd, step.paths, goal, opts)
	})
}

func (o *compareOptions) runModels(cmd *cobra.Command, paths []string, goal metrics.Goal, opts numsuite.Options) (err error) {
	files, err := loadComparable(cmd, paths)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeModels(files)) }()
	var models []*ir.Model
	for _, file := range files {
		models = append(models, file.Model)
	}
	if err := errors.Join(o.files.check(), checkOperators(opts.Rules, models)); err != nil {
		return err
	}
	data, err := o.data.open(cmd, files[0])
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, data.Close(), o.files.close()) }()
	r, err := o.compare(cmd, models, data, opts)
	if err != nil {
		return err
	}
	if err := errors.Join(o.files.writeReports(cmd, r, paths, data), o.files.writeModels(cmd, models, opts)); err != nil {
		return err
	}
	return missed(goal.Misses(r.Outputs, r.Accuracy))
}

func (o *compareOptions) compare(cmd *cobra.Command, models []*ir.Model, data *dataset.Set, opts numsuite.Options) (r *numsuite.Report, err error) {
	if data != nil {
		if opts.Labels, err = o.goal.readLabels(data); err != nil {
			return nil, err
		}
		step, done := newProgress(cmd, "comparing", data.Len())
		defer done()
		opts.Progress, opts.Sink = step, o.files.sink()
	}
	return numsuite.Compare(cmd.Context(), models[0], models[1], data, opts)
}

// checkOperators refuses an operator type that is in neither model, as it must be misspelt.
func checkOperators(rules match.Rules, models []*ir.Model) error {
	var ops []string
	for _, m := range models {
		for n := range m.Nodes() {
			ops = append(ops, n.Op)
		}
	}
	for _, op := range slices.Concat(append(slices.Clone(rules.Related), rules.Ignore)...) {
		if !slices.Contains(ops, op) {
			return usageErrorf("neither model has an operator %q%s", op, text.Suggest(op, ops))
		}
	}
	return nil
}
