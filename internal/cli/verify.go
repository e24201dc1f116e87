package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/export"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/onnxio"
	"qtool/internal/qdq"
	"qtool/internal/verify"
)

func init() { commands = append(commands, newVerifyCommand) }

type verifyOptions struct {
	data       dataFlags
	goal       goalFlags
	runtime    runtimeFlags
	json       jsonFlag
	minSpeedup float64
}

func newVerifyCommand() *cobra.Command {
	var o verifyOptions
	cmd := &cobra.Command{
		Use:   "verify REFERENCE CANDIDATE --data PATH",
		Short: "Measure a quantized model's accuracy and speed in your own ONNX Runtime",
		Long: "Run both models in ONNX Runtime, and report the outputs' accuracy, the speed, the sizes and the kernels that ran.\n" +
			"Where the runtime and qtool's engine disagree about the candidate, name the first layer that differs.\n" +
			"Two export folders are verified model by model.",
		Example: "  qtool verify model.onnx model.int8.onnx --data samples.npz --runtime .venv\n" +
			"  qtool verify model.onnx model.int8.onnx --data samples.npz --min-sqnr 25 --min-speedup 1.5",
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args) },
	}
	o.data.add(cmd)
	o.goal.add(cmd)
	o.runtime.add(cmd)
	cmd.Flags().StringVar(&o.json.path, "json", "", "write the report as JSON to `FILE`, or - for standard output")
	cmd.Flags().Float64Var(&o.minSpeedup, "min-speedup", 0, "exit 3 unless the candidate is `X` times as fast as the reference, or more")
	return cmd
}

func (o *verifyOptions) run(cmd *cobra.Command, paths []string) (err error) {
	goal, err := o.goal.goal(cmd)
	switch {
	case err != nil:
		return err
	case o.data.path == "":
		return usageErrorf("--data is required")
	case !(o.minSpeedup >= 0):
		return usageErrorf("--min-speedup must not be negative")
	}
	defer func() { err = errors.Join(err, o.runtime.started.Close()) }()
	if !export.IsFolder(paths[0]) {
		return o.runModels(cmd, paths, goal)
	}
	if err := o.runtime.start(cmd); err != nil {
		return err
	}
	return eachPair(cmd, paths, o.data, o.runtime.started, o.json, func(step pairStep) error {
		each := *o
		each.data, each.json = step.data, step.json
		return each.runModels(cmd, step.paths, goal)
	})
}

func (o *verifyOptions) runModels(cmd *cobra.Command, paths []string, goal metrics.Goal) (err error) {
	files, err := loadComparable(cmd, paths)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeModels(files)) }()
	if err := checkDestinations(o.json.path); err != nil {
		return err
	}
	r, err := o.verify(cmd, files[0], files[1], goal)
	if err != nil {
		return err
	}
	if err := o.json.write(cmd, r); err != nil {
		return err
	}
	if o.json.path != "-" {
		printVerified(cmd.OutOrStdout(), r)
	}
	misses := goal.Misses(r.Outputs, r.Accuracy)
	if r.Speedup < o.minSpeedup {
		misses = append(misses, fmt.Sprintf("the speedup is %.2f, under %g", r.Speedup, o.minSpeedup))
	}
	return missed(misses)
}

func (o *verifyOptions) verify(cmd *cobra.Command, ref, cand *onnxio.File, goal metrics.Goal) (r *verify.Report, err error) {
	data, err := o.data.open(cmd, ref)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, data.Close()) }()
	labels, err := o.goal.readLabels(data)
	if err != nil {
		return nil, err
	}
	if err := o.runtime.start(cmd); err != nil {
		return nil, err
	}
	r, err = verify.Run(cmd.Context(), ref.Model, cand.Model, data, verify.Options{
		Runtime: o.runtime.started, ReferenceFile: untouchedFile(ref), Jobs: o.data.jobs, Progress: progressOf(cmd),
		Scoring: metrics.Scoring{Accuracy: labels != nil || goal.MaxDrop != nil, Labels: labels},
	})
	if err != nil {
		return nil, err
	}
	r.ReferenceBytes, r.CandidateBytes = ref.Size, cand.Size
	return r, nil
}

// untouchedFile returns the path of a float model that lies in one regular file, or "". A quantized one may have been
// given conversions at its ports.
func untouchedFile(f *onnxio.File) string {
	for n := range f.Model.Nodes() {
		if qdq.IsQuantize(n) || qdq.IsDequantize(n) {
			return ""
		}
	}
	if len(f.Paths) != 1 || atomicfile.IsStream(f.Paths[0]) {
		return ""
	}
	return f.Paths[0]
}
