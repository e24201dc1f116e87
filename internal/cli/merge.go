package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/observe"
	"qtool/internal/text"
)

func init() { commands = append(commands, newMergeCommand) }

func newMergeCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:     "merge STATS... -o STATS",
		Short:   "Join the statistics of shards, or of several data sets, into one file",
		Example: "  qtool merge shard-*.stats -o model.stats",
		Args:    cobra.MinimumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return runMerge(cmd, args, output) },
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the statistics to `FILE`")
	return cmd
}

func runMerge(cmd *cobra.Command, paths []string, output string) error {
	if output == "" {
		return usageErrorf("-o is required")
	}
	if err := cmp.Or(filesOf(cmd).reads(paths...), atomicfile.CheckWritable(output)); err != nil {
		return err
	}
	merged, err := observe.Read(paths[0])
	if err != nil {
		return err
	}
	for i, path := range paths[1:] {
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		stats, err := observe.Read(path)
		if err != nil {
			return err
		}
		if err := merged.Merge(stats); err != nil {
			return fmt.Errorf("%s cannot join %s: %w", path, text.Some(paths[:i+1], 3), err)
		}
	}
	warnOfMissingShards(cmd, merged)
	return writeStats(cmd, merged, output)
}

func warnOfMissingShards(cmd *cobra.Command, stats *observe.Stats) {
	for _, gap := range stats.Missing() {
		warnf(cmd, "%s is missing from the statistics", gap)
	}
}

func writeStats(cmd *cobra.Command, stats *observe.Stats, path string) error {
	if err := writeFile(cmd, path, stats.Write); err != nil {
		return err
	}
	printLines(cmd.OutOrStdout(), fmt.Sprintf("Wrote %s: %s over %s", path, text.Count(stats.Len(), "tensor"), text.Count(stats.Samples, "sample")))
	return nil
}
