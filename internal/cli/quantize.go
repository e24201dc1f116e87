package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
)

func init() { commands = append(commands, newQuantizeCommand) }

type quantizeOptions struct {
	jobFlags
	convert convertFlags
	runtime runtimeFlags
	json    jsonFlag
}

func newQuantizeCommand() *cobra.Command {
	var o quantizeOptions
	cmd := &cobra.Command{
		Use:   "quantize MODEL|DIR [--data PATH] -o OUT",
		Short: "Prepare, calibrate and convert in one go, and check the result",
		Example: `  qtool quantize export/ --data sentences.txt -o export-int8/
  qtool quantize model.onnx --data samples.npz -o model.int8.onnx
  qtool quantize resnet18.onnx --data photos/ --preprocess imagenet -o resnet18.int8.onnx
  qtool quantize model.onnx --recipe dynamic -o model.int8.onnx`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.runtime.around(cmd, true, func() error { return o.run(cmd, args[0]) })
		},
	}
	o.add(cmd)
	o.convert.add(cmd)
	o.runtime.addWithEngine(cmd)
	cmd.Flags().StringVar(&o.json.path, "json", "", "write the summary as JSON to `FILE`, or - for standard output")
	return cmd
}

func (o *quantizeOptions) run(cmd *cobra.Command, path string) error {
	if err := o.convert.check(); err != nil {
		return err
	}
	if !o.save.writesFolder(path) {
		return o.runModel(cmd, path)
	}
	return o.rewriteFolder(cmd, path, o.runtime.runner(), o.json, func(step rewriteStep) error {
		each := *o
		each.jobFlags, each.json = step.jobFlags, step.json
		return each.runModel(cmd, step.path)
	})
}

func (o *quantizeOptions) runModel(cmd *cobra.Command, path string) error {
	return o.jobFlags.run(cmd, path, func(file *onnxio.File, job pipeline.Job) error {
		if err := checkDestinations(o.json.path); err != nil {
			return err
		}
		job.Runner = o.runtime.runner()
		result, err := o.convert.applyTo(job).Run(cmd.Context())
		if errors.Is(err, pipeline.ErrNeedsData) {
			return usageErrorf("%w", err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		summary, err := o.save.saveResult(cmd, result, file)
		if err != nil {
			return err
		}
		if err := warnOfTraps(cmd, result.Model, job.Backend); err != nil {
			return err
		}
		if summary.Check, summary.Unchecked, err = o.check(cmd, file, result.Model, job); err != nil {
			return err
		}
		return o.conclude(cmd, summary, path)
	})
}

// check runs both models on some samples, so that a ruined model is never handed over in silence. Where it cannot, it
// returns why.
func (o *quantizeOptions) check(cmd *cobra.Command, source *onnxio.File, quantized *ir.Model, job pipeline.Job) (r *metrics.Result, unchecked string, err error) {
	if job.Data == nil {
		return nil, "there was no --data to run it on", nil
	}
	if o.runtime.started != nil {
		return o.runtime.check(cmd, source, quantized, job)
	}
	if err := plan.FloatPorts(quantized); err != nil {
		return nil, "", err
	}
	if foreign := engine.FirstForeign(job.Model); foreign != nil {
		return nil, warnUnchecked(cmd, fmt.Sprint("qtool cannot run ", foreign)), nil
	}
	r, err = metrics.Check(cmd.Context(), job.Model, quantized, job.Data, job.Recipe.Default.Mode == plan.WeightOnly, job.Jobs)
	if err != nil {
		return failedCheck(cmd, err)
	}
	warnIfPoor(cmd, r)
	return r, "", nil
}

// failedCheck makes a warning of outputs that cannot be compared, and an error of anything else.
func failedCheck(cmd *cobra.Command, err error) (_ *metrics.Result, unchecked string, _ error) {
	if errors.Is(err, metrics.ErrIncomparable) {
		return nil, warnUnchecked(cmd, err.Error()), nil
	}
	return nil, "", fmt.Errorf("the model was written, but checking it failed: %w", err)
}

// warnUnchecked returns its reason.
func warnUnchecked(cmd *cobra.Command, reason string) string {
	warnf(cmd, "the result is NOT CHECKED, since %s", reason)
	return reason
}

// conclude prints the verdict and what to do next, which for a model of a folder is left to the folder's last lines.
func (o *quantizeOptions) conclude(cmd *cobra.Command, summary *outcome, source string) error {
	if summary.Check != nil {
		summary.Verdict = new(summary.Check.Verdict())
	}
	if o.save.draft == nil && !atomicfile.IsStream(o.save.output) {
		summary.Next = nextCommand(cmd, summary.Verdict, source, o.save.output)
	}
	// The runtime's check has printed its own figures and verdict.
	if o.runtime.started == nil || summary.Check == nil {
		summary.printVerdict(summaryStream(cmd))
	}
	printNext(summaryStream(cmd), summary.Verdict, summary.Next)
	return o.json.write(cmd, summary)
}

// warnIfPoor names each output that compare would call poor, with its flags.
func warnIfPoor(cmd *cobra.Command, r *metrics.Result) {
	warn := func(v metrics.Verdict) {
		if v.Grade == metrics.Poor {
			warnf(cmd, "POOR RESULT: %s; run qtool compare to find the layers at fault", v.Reason)
		}
	}
	if r.Language != nil {
		warn(r.Verdict())
		return
	}
	for _, out := range metrics.Deciding(r.Outputs) {
		v := out.Verdict()
		warn(v)
		for _, flag := range out.Flags {
			if v.Grade == metrics.Poor && !strings.HasSuffix(v.Reason, flag.Message) {
				warnf(cmd, "output %q %s", out.Name, flag.Message)
			}
		}
	}
}
