package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/report"
	"qtool/internal/text"
)

func init() { commands = append(commands, newQuantizeCommand) }

// checkedSamples is how many samples the check after quantizing runs.
const checkedSamples = 4

type quantizeOptions struct {
	jobFlags
	convert convertFlags
}

func newQuantizeCommand() *cobra.Command {
	var o quantizeOptions
	cmd := &cobra.Command{
		Use:   "quantize MODEL [--data PATH] -o OUT",
		Short: "Prepare, calibrate and convert in one go, and check the result",
		Example: `  qtool quantize model.onnx --data samples.npz -o model.int8.onnx
  qtool quantize resnet18.onnx --data photos/ --preprocess imagenet -o resnet18.int8.onnx
  qtool quantize model.onnx --recipe dynamic -o model.int8.onnx`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.add(cmd)
	o.convert.add(cmd)
	return cmd
}

func (o *quantizeOptions) run(cmd *cobra.Command, path string) error {
	if err := o.convert.check(); err != nil {
		return err
	}
	return o.jobFlags.run(cmd, path, func(file *onnxio.File, job pipeline.Job) error {
		result, err := o.convert.applyTo(job).Run(cmd.Context())
		if errors.Is(err, pipeline.ErrNeedsData) {
			return usageErrorf("%w", err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := o.save.saveResult(cmd, result, file); err != nil || job.Data == nil {
			return err
		}
		if err := plan.FloatPorts(result.Model); err != nil {
			return err
		}
		return check(cmd, file.Model, result.Model, job)
	})
}

// check runs both models on a few samples, so that a ruined model is never handed over in silence.
func check(cmd *cobra.Command, float, quantized *ir.Model, job pipeline.Job) error {
	samples := job.Data.Spread(checkedSamples)
	r, err := numsuite.Compare(cmd.Context(), float, quantized, samples, numsuite.Options{Jobs: job.Jobs, Stream: job.Recipe.Default.Mode == plan.WeightOnly})
	if errors.Is(err, metrics.ErrIncomparable) {
		warnf(cmd, "the result is NOT CHECKED, since %v", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("the model was written, but checking it failed: %w", err)
	}
	// A language model is judged by its predictions. Its cache is noisy at 4 bits even when they are good.
	if r.Language != nil {
		printLines(cmd.OutOrStdout(), fmt.Sprintf("Checked on %s. %s", text.Count(samples.Len(), "calibration sample"), report.Language(r.Language)))
		if r.Language.Poor() {
			warnf(cmd, "POOR RESULT: the predictions have a KL divergence of %.3g; run qtool compare to find the layers at fault", r.Language.Divergence)
		}
		return nil
	}
	const shown = 8
	for i, out := range r.Outputs {
		if i < shown {
			printLines(cmd.OutOrStdout(), fmt.Sprintf("Output %q: SQNR %.1f dB on %s", out.Name, out.SQNR, text.Count(samples.Len(), "calibration sample")))
		}
		if !out.Poor() {
			continue
		}
		warnf(cmd, "POOR RESULT: output %q has an SQNR of %.1f dB; run qtool compare to find the layers at fault", out.Name, out.SQNR)
		for _, flag := range out.Flags {
			warnf(cmd, "output %q %s", out.Name, flag.Message)
		}
	}
	return nil
}
