package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

func init() { commands = append(commands, newRunCommand) }

type runOptions struct {
	data   dataFlags
	output string
}

func newRunCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run MODEL --data PATH -o OUT.npz|DIR/",
		Short: "Run a float or quantized model and save its outputs",
		Long: "Run a float or quantized model on qtool's own engine and save its outputs.\n\n" +
			"OUT.npz holds each output under its name, with the samples joined on axis 0. DIR/ gets ONNX's test layout,\n" +
			"DIR/test_data_set_K/output_J.pb, which can hold every element type and a different shape for each sample.",
		Example: "  qtool run model.onnx --data samples.npz -o outputs.npz\n  qtool run model.onnx --data feeds/ -o results/",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.data.add(cmd)
	cmd.Flags().StringVarP(&o.output, "output", "o", "", "write to `PATH`: an .npz file, or a folder if it ends in a slash")
	return cmd
}

func (o *runOptions) toFolder() bool {
	info, err := os.Stat(o.output)
	return err == nil && info.IsDir() || o.output != "" && os.IsPathSeparator(o.output[len(o.output)-1])
}

func (o *runOptions) run(cmd *cobra.Command, path string) (err error) {
	if !o.toFolder() && !hasExtension(o.output, ".npz") {
		return usageErrorf("-o must name an .npz file, or a folder with a slash at its end")
	}
	file, err := loadModel(cmd, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := engine.Check(file.Model); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	data, err := o.openData(cmd, file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, data.Close()) }()
	store, err := o.openStore(file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if err := o.runSamples(cmd, file.Model, data, store); err != nil {
		return err
	}
	if err := filesOf(cmd).checkUnchanged(); err != nil {
		return err
	}
	return store.commit()
}

// openData gives a model without inputs one sample, whatever --data says.
func (o *runOptions) openData(cmd *cobra.Command, file *onnxio.File) (*dataset.Set, error) {
	if len(file.Model.Graph.Feeds()) == 0 {
		return dataset.FromTensors([][]*tensor.Tensor{nil}), nil
	}
	if o.data.path == "" {
		return nil, usageErrorf("--data is required")
	}
	return o.data.open(cmd, file)
}

func (o *runOptions) runSamples(cmd *cobra.Command, m *ir.Model, data *dataset.Set, store outputStore) error {
	plan, err := engine.Compile(m, engine.Options{Threads: data.Threads(o.data.jobs)})
	if err != nil {
		return err
	}
	step, done := newProgress(cmd, "running", data.Len())
	defer done()
	return data.Each(cmd.Context(), o.data.jobs, step, func() func(int, []*tensor.Tensor) error {
		worker := plan.NewWorker()
		return func(sample int, feed []*tensor.Tensor) error {
			outputs, err := worker.RunContext(cmd.Context(), feed, nil)
			for i := 0; err == nil && i < len(outputs); i++ {
				err = store.Add(sample, i, outputs[i])
			}
			return err
		}
	})
}

// outputStore collects outputs from many goroutines. Nothing at the user's path changes before commit.
type outputStore interface {
	Add(sample, index int, t *tensor.Tensor) error
	commit() error
	Close() error
}

func (o *runOptions) openStore(file *onnxio.File) (outputStore, error) {
	outputs := file.Model.Graph.Outputs()
	if o.toFolder() {
		if len(layoutFiles(o.output, "input")) > 0 {
			return nil, fmt.Errorf("cannot write to %s: it holds test data, whose expected outputs would be replaced", o.output)
		}
		return newFolderStore(filepath.Clean(o.output), outputs)
	}
	if err := atomicfile.CheckWritable(o.output); err != nil {
		return nil, err
	}
	names := make([]string, len(outputs))
	for i, v := range outputs {
		names[i] = v.Name
	}
	writer, err := dataset.NewNPZWriter(atomicfile.ScratchFolder(o.output), names)
	return npzStore{writer, o.output}, err
}

type npzStore struct {
	*dataset.NPZWriter
	path string
}

func (s npzStore) commit() error { return atomicfile.Write(s.path, s.Write) }
