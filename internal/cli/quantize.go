package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/report"
	"qtool/internal/text"
)

func init() { commands = append(commands, newQuantizeCommand) }

type quantizeOptions struct {
	jobFlags
	convert convertFlags
	runtime runtimeFlags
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
	return cmd
}

func (o *quantizeOptions) run(cmd *cobra.Command, path string) error {
	if err := o.convert.check(); err != nil {
		return err
	}
	if !o.save.writesFolder(path) {
		return o.runModel(cmd, path)
	}
	return o.rewriteFolder(cmd, path, o.runtime.runner(), jsonFlag{}, func(step rewriteStep) error {
		each := *o
		each.jobFlags = step.jobFlags
		return each.runModel(cmd, step.path)
	})
}

func (o *quantizeOptions) runModel(cmd *cobra.Command, path string) error {
	return o.jobFlags.run(cmd, path, func(file *onnxio.File, job pipeline.Job) error {
		job.Runner = o.runtime.runner()
		result, err := o.convert.applyTo(job).Run(cmd.Context())
		if errors.Is(err, pipeline.ErrNeedsData) {
			return usageErrorf("%w", err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := o.save.saveResult(cmd, result, file); err != nil {
			return err
		}
		if err := warnOfTraps(cmd, result.Model, job.Backend); err != nil || job.Data == nil {
			return err
		}
		if o.runtime.started != nil {
			return o.runtime.check(cmd, cmd.OutOrStdout(), result.Model, job)
		}
		if err := plan.FloatPorts(result.Model); err != nil {
			return err
		}
		return check(cmd, file.Model, result.Model, job)
	})
}

// check runs both models on some samples, so that a ruined model is never handed over in silence.
func check(cmd *cobra.Command, float, quantized *ir.Model, job pipeline.Job) error {
	if foreign := engine.FirstForeign(float); foreign != nil && job.Runner == nil {
		warnf(cmd, "the result is NOT CHECKED, since qtool cannot run %s", foreign)
		return nil
	}
	r, err := metrics.Check(cmd.Context(), float, quantized, job.Data, job.Recipe.Default.Mode == plan.WeightOnly, job.Jobs)
	if errors.Is(err, metrics.ErrIncomparable) {
		warnf(cmd, "the result is NOT CHECKED, since %v", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("the model was written, but checking it failed: %w", err)
	}
	samples := text.Count(r.Samples, "calibration sample")
	if r.Language != nil {
		printLines(cmd.OutOrStdout(), fmt.Sprintf("Checked on %s. %s", samples, report.Language(r.Language)))
	} else {
		const shown = 8
		for _, out := range r.Outputs[:min(len(r.Outputs), shown)] {
			printLines(cmd.OutOrStdout(), fmt.Sprintf("Output %q: %s on %s", out.Name, out.Figure(), samples))
			if out.Decisions != nil {
				printLines(cmd.OutOrStdout(), "  "+out.Decisions.String())
			}
		}
	}
	warnIfPoor(cmd, r)
	return nil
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
