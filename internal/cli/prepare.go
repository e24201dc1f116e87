package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/text"
)

func init() { commands = append(commands, newPrepareCommand) }

func newPrepareCommand() *cobra.Command {
	var flags jobFlags
	var runtime runtimeFlags
	cmd := &cobra.Command{
		Use:   "prepare MODEL -o PREPARED",
		Short: "Simplify a float model and plan its quantization",
		Example: `  qtool prepare model.onnx --data samples.npz -o prepared.onnx
  qtool prepare model.onnx --backend tensorrt --exclude '/head/*' -o prepared.onnx`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			work := func(_ *onnxio.File, job pipeline.Job) error {
				job.Runner = runtime.runner()
				prepared, err := job.Prepare(cmd.Context())
				if err != nil {
					return fmt.Errorf("%s: %w", args[0], err)
				}
				p := prepared.Plan
				if _, err := flags.save.save(cmd, prepared.Model); err != nil {
					return err
				}
				printTypes(cmd.OutOrStdout(), "To quantize", p.Layers, p.Remainder)
				printChoice(cmd.OutOrStdout(), p.Choice)
				printLines(cmd.OutOrStdout(), fmt.Sprintf("Wrote %s for %s, with %s", flags.save.output, p.Backend, text.Count(len(p.Observed), "observer")))
				return nil
			}
			return runtime.around(cmd, false, func() error { return flags.run(cmd, args[0], work) })
		},
	}
	flags.add(cmd)
	runtime.addWithEngine(cmd)
	return cmd
}
