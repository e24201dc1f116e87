package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/export"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/text"
	"qtool/internal/tune"
)

func init() { commands = append(commands, newTuneCommand) }

type tuneOptions struct {
	jobFlags
	runtime         runtimeFlags
	goal            goalFlags
	holdout, recipe string
	html            string
	json            jsonFlag
	maxLifted       float64
	budget          time.Duration
}

func newTuneCommand() *cobra.Command {
	var o tuneOptions
	cmd := &cobra.Command{
		Use:   "tune MODEL|DIR --data PATH -o OUT",
		Short: "Find the cheapest recipe that meets an accuracy target",
		Long: "Try observers, smoothing and weight rounding, then lift layers and learn ranges and rounding, until the target holds\n" +
			"on held-out samples. Writes the model, and the recipe with which qtool quantize writes the same bytes.\n" +
			"Without a target, only the changes that cost nothing at run time are tried.",
		Example: "  qtool tune model.onnx --data samples.npz --min-sqnr 30 -o model.int8.onnx\n" +
			"  qtool tune model.onnx --data samples.npz --max-accuracy-drop 1 --time-budget 5m -o model.int8.onnx",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.runtime.around(cmd, true, func() error { return o.run(cmd, args[0]) })
		},
	}
	o.add(cmd)
	o.goal.add(cmd)
	o.runtime.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.holdout, "holdout", "", "validate on the samples at `PATH` (default: a third of --data)")
	flags.StringVar(&o.recipe, "save-recipe", "", "write the recipe to `FILE` (default: beside the model, ending in .recipe.yaml)")
	flags.StringVar(&o.json.path, "json", "", "write the steps and the result as JSON to `FILE`, or - for standard output")
	flags.StringVar(&o.html, "html", "", "write a page with the accuracy, speed and size of every model tried to `FILE`")
	flags.Float64Var(&o.maxLifted, "max-lifted", 75, "let at most `PERCENT` of the model's arithmetic and weights leave 8 bits")
	o.budget = 10 * time.Minute
	flags.Var((*budgetValue)(&o.budget), "time-budget", "stop searching in time to finish within `TIME`: seconds, or as in 90s and 10m")
	return cmd
}

// budgetValue is a duration that may be a bare number of seconds.
type budgetValue time.Duration

func (b *budgetValue) String() string { return time.Duration(*b).String() }

func (b *budgetValue) Type() string { return "duration" }

func (b *budgetValue) Set(value string) error {
	if strings.Trim(value, "0123456789.") == "" {
		value += "s"
	}
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 {
		return errors.New("want a time above zero, as in 90s or 10m")
	}
	*b = budgetValue(d)
	return nil
}

func (o *tuneOptions) run(cmd *cobra.Command, path string) error {
	goal, err := o.goal.goal(cmd)
	switch {
	case err != nil:
		return err
	case o.data.path == "":
		return usageErrorf("--data is required")
	case !(o.maxLifted >= 0 && o.maxLifted <= 100):
		return usageErrorf("--max-lifted must be from 0 to 100")
	case o.save.writesFolder(path):
		return o.runFolder(cmd, path, goal)
	case o.recipe == "" && atomicfile.IsStream(o.save.output):
		return usageErrorf("--save-recipe is required when the model goes to a stream")
	case o.recipe == "":
		o.recipe = export.RecipeBeside(o.save.output)
		if err := filesOf(cmd).writes(o.recipe); err != nil {
			return err
		}
	}
	return o.runModel(cmd, path, goal)
}

// runFolder gives each model an equal share of the time that is left, and puts its recipe beside it.
func (o *tuneOptions) runFolder(cmd *cobra.Command, dir string, goal metrics.Goal) error {
	end := time.Now().Add(o.budget)
	return o.rewriteFolder(cmd, dir, nil, o.json, func(step rewriteStep) error {
		if o.recipe != "" && step.left > 1 {
			return usageErrorf("--save-recipe is for one model; in a folder of several, each recipe goes beside its model")
		}
		each := *o
		each.jobFlags, each.json = step.jobFlags, step.json
		if step.left > 1 {
			if err := nameAfter(cmd, step.save.model, &each.html); err != nil {
				return err
			}
		}
		each.budget = max(time.Until(end)/time.Duration(step.left), time.Millisecond).Round(time.Millisecond)
		return each.runModel(cmd, step.path, goal)
	})
}

// recipePaths returns where the recipe is written, and where the user will find it.
func (o *tuneOptions) recipePaths() (written, shown string) {
	if o.recipe != "" {
		return o.recipe, o.recipe
	}
	return filepath.Join(o.save.draft.Root(), export.RecipeBeside(o.save.model.Path)), export.RecipeBeside(o.save.output)
}

func (o *tuneOptions) runModel(cmd *cobra.Command, path string, goal metrics.Goal) error {
	return o.jobFlags.run(cmd, path, func(file *onnxio.File, job pipeline.Job) error {
		if err := checkDestinations(o.recipe, o.json.path, o.html); err != nil {
			return err
		}
		job.Estimate = o.html != ""
		r, err := o.tune(cmd, file, tune.Options{Job: job, Goal: goal, MaxLifted: o.maxLifted / 100, Budget: o.budget})
		if err != nil {
			return err
		}
		if err := o.write(cmd, file, r); err != nil {
			return err
		}
		if err := warnOfTraps(cmd, r.Model, job.Backend); err != nil {
			return err
		}
		if err := o.writePage(cmd, path, goal, r); err != nil {
			return err
		}
		if err := o.checkInRuntime(cmd, file, r, job); err != nil || len(r.Misses) == 0 {
			return err
		}
		return missedErrorf("the best result was written, but %s", text.Some(r.Misses, 3))
	})
}

func (o *tuneOptions) checkInRuntime(cmd *cobra.Command, source *onnxio.File, r *tune.Result, job pipeline.Job) error {
	if o.runtime.started == nil {
		return nil
	}
	_, _, err := o.runtime.check(cmd, source, r.Model, job)
	return err
}

func (o *tuneOptions) tune(cmd *cobra.Command, file *onnxio.File, opts tune.Options) (r *tune.Result, err error) {
	labelled := opts.Data
	if o.holdout != "" {
		flags := o.data
		flags.path = o.holdout
		if opts.Holdout, err = flags.open(cmd, file); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, opts.Holdout.Close()) }()
		labelled = opts.Holdout
	}
	if opts.Labels, err = o.goal.readLabels(labelled); err != nil {
		return nil, err
	}
	opts.Log = func(s tune.Step) {
		line := fmt.Sprintf("%6.1f dB", s.SQNR)
		if s.Sound != nil {
			line = fmt.Sprintf("distance %5.2f dB", s.Sound.Distance)
		}
		if s.Divergence != nil {
			line += fmt.Sprintf(", KL %.4f", *s.Divergence)
		}
		if s.Drop != nil {
			line += fmt.Sprintf(", drop %4.1f", *s.Drop)
		}
		if s.Expected != nil {
			line += fmt.Sprintf(" (expected %4.1f)", *s.Expected)
		}
		printLines(cmd.ErrOrStderr(), fmt.Sprintf("%s  %-8s %s", line, map[bool]string{true: "kept", false: "not kept"}[s.Kept], s.Change))
	}
	if r, err = tune.Run(cmd.Context(), opts); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Paths[0], err)
	}
	return r, nil
}

func (o *tuneOptions) write(cmd *cobra.Command, file *onnxio.File, r *tune.Result) error {
	for _, warning := range r.Warnings {
		warnf(cmd, "%s", warning)
	}
	warnIfPoor(cmd, &metrics.Result{Outputs: r.Outputs, Language: r.Language})
	if r.TimedOut {
		warnf(cmd, "the search was cut short to fit --time-budget %s", o.budget)
	}
	if a := r.Accuracy; a != nil && o.goal.maxDrop > 0 && o.goal.maxDrop*float64(a.Rows) < 100 {
		warnf(cmd, "one of the %d held-out rows is more than --max-accuracy-drop allows, so a near tie decides; give more samples", a.Rows)
	}
	size, err := o.save.save(cmd, r.Model)
	if err != nil {
		return err
	}
	written, shown := o.recipePaths()
	err = errors.Join(writeRecipe(cmd, written, r.Recipe, "found by qtool tune"), o.json.write(cmd, r))
	if err != nil || filesOf(cmd).resultOnStdout() {
		return err
	}
	out := cmd.OutOrStdout()
	printSummary(out, r.Summary, o.save.output, file.Size, size)
	worst, cost := metrics.Worst(r.Outputs), 0.0
	for _, l := range r.Lifted {
		cost += l.Cost
	}
	printLines(out, fmt.Sprintf("Wrote %s, which lifts %s (%.0f%% of the cost) out of 8 bits", shown, text.Count(len(r.Lifted), "layer"), 100*cost))
	printLines(out, fmt.Sprintf("Output %q: %s on %s", worst.Name, worst.Figure(), text.Count(r.HeldOut, "held-out sample")))
	if a := r.Accuracy; a != nil {
		printLines(out, fmt.Sprintf("Top-1 agreement %.1f%%; accuracy drop %.1f points (95%% interval %.1f to %.1f)", a.Agreement.Percent, a.Drop.Percent, a.Drop.Low, a.Drop.High))
	}
	return nil
}
