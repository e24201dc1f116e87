package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/engine"
	"qtool/internal/pipeline"
)

type calibrateOptions struct {
	data          dataFlags
	runtime       runtimeFlags
	output, shard string
}

func init() { commands = append(commands, newCalibrateCommand) }

func newCalibrateCommand() *cobra.Command {
	var o calibrateOptions
	cmd := &cobra.Command{
		Use:   "calibrate PREPARED --data PATH -o STATS",
		Short: "Run samples through a prepared model and record the statistics of its tensors",
		Example: "  qtool calibrate model.prepared.onnx --data samples.npz -o model.stats\n" +
			"  qtool calibrate model.prepared.onnx --data photos/ --preprocess imagenet --shard 3/8 -o shard-3.stats",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.runtime.around(cmd, false, func() error { return o.run(cmd, args[0]) })
		},
	}
	o.data.add(cmd)
	o.runtime.addWithEngine(cmd)
	cmd.Flags().StringVarP(&o.output, "output", "o", "", "write the statistics to `FILE`")
	cmd.Flags().StringVar(&o.shard, "shard", "", "take only part `I/N` of the samples, counting from 1; qtool merge joins the parts")
	return cmd
}

func (o *calibrateOptions) check(cmd *cobra.Command) error {
	if o.output == "" || o.data.path == "" {
		return usageErrorf("--data and -o are required")
	}
	if !cmd.Flags().Changed("shard") {
		return nil
	}
	left, right, _ := strings.Cut(o.shard, "/")
	index, errIndex := strconv.Atoi(left)
	count, errCount := strconv.Atoi(right)
	if errIndex != nil || errCount != nil || index < 1 || index > count || count > math.MaxInt32 {
		return usageErrorf("--shard %s: want I/N with I from 1 to N", o.shard)
	}
	o.data.shard, o.data.shards = index, count
	return nil
}

func (o *calibrateOptions) run(cmd *cobra.Command, path string) (err error) {
	if err := o.check(cmd); err != nil {
		return err
	}
	file, err := loadModel(cmd, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	prepared, err := pipeline.Open(file.Model)
	if err == nil && o.runtime.runner() == nil {
		err = engine.CheckReachable(file.Model)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := atomicfile.CheckWritable(o.output); err != nil {
		return err
	}
	data, err := o.data.open(cmd, file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, data.Close()) }()
	stats, err := reporting(cmd, pipeline.Job{Data: data, Jobs: o.data.jobs, Runner: o.runtime.runner()}).Calibrate(cmd.Context(), prepared)
	if err != nil {
		return err
	}
	stats.Model = file.Digest()
	return writeStats(cmd, stats, o.output)
}
