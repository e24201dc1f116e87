package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"qtool/internal/atomicfile"
	"qtool/internal/calibrate"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/observe"
)

// dataFlags are the flags of every command that takes --data.
type dataFlags struct {
	path string
	// samples and jobs are 0 for all the samples and all the cores.
	samples, jobs  int
	shard, shards  int
	constants      []string
	mask           string
	skipUnreadable bool
}

func (d *dataFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.path, "data", "", "samples at `PATH`: .npy, .npz, .safetensors, a folder of those or of images, or text")
	flags.IntVar(&d.samples, "samples", 0, "use `N` evenly spaced samples (default all)")
	flags.IntVar(&d.jobs, "jobs", 0, "work on `N` cores (default all)")
	flags.StringArrayVar(&d.constants, "const", nil, "`NAME=VALUE` for an input that the data lacks: a number or an .npy file (repeatable)")
	flags.StringVar(&d.mask, "mask", "", "the `INPUT` whose zeros mark padded positions, or none (default: found by its name)")
	flags.BoolVar(&d.skipUnreadable, "skip-unreadable", false, "warn of a sample that cannot be read, and go on")
}

// open returns the samples as feeds for m, or nil when --data was not given.
func (d *dataFlags) open(cmd *cobra.Command, m *ir.Model) (*dataset.Set, error) {
	opts, err := d.options(cmd)
	if err != nil || d.path == "" {
		return nil, err
	}
	data, err := dataset.Open(d.path, m.Graph.Feeds(), opts)
	if err != nil {
		return nil, err
	}
	if err := protectInputs(cmd, slices.Concat(data.Files(), slices.Collect(maps.Values(opts.Constants)))); err != nil {
		return nil, errors.Join(err, data.Close())
	}
	return data, nil
}

// outputFlags are the flags by which any command names a file to write.
var outputFlags = []string{"output", "json", "html", "csv"}

// protectInputs refuses to let the command write over one of the files.
func protectInputs(cmd *cobra.Command, files []string) error {
	for _, name := range outputFlags {
		if flag := cmd.Flags().Lookup(name); flag != nil && atomicfile.IsOneOf(flag.Value.String(), files) {
			return fmt.Errorf("%s is an input, and is never overwritten; choose another output", flag.Value)
		}
	}
	return nil
}

// calibrate gathers statistics, with a progress bar and warnings about the data.
func (d *dataFlags) calibrate(cmd *cobra.Command, m *ir.Model, targets []observe.Target, data *dataset.Set) (*observe.Stats, error) {
	step, done := newProgress(cmd, "calibrating", data.Len())
	defer done()
	warn := func(message string) {
		done()
		warnf(cmd, "%s", message)
	}
	return calibrate.Run(cmd.Context(), m, targets, data, calibrate.Options{Jobs: d.jobs, Progress: step, Warn: warn})
}

func (d *dataFlags) options(cmd *cobra.Command) (dataset.Options, error) {
	opts := dataset.Options{
		Samples: d.samples, Shard: d.shard, Shards: d.shards, SkipUnreadable: d.skipUnreadable,
		Constants: map[string]string{}, Mask: d.mask,
		Warn:      func(message string) { warnf(cmd, "%s", message) },
	}
	if d.samples < 0 || d.samples == 0 && cmd.Flags().Changed("samples") {
		return opts, usageErrorf("--samples must be at least 1")
	}
	if d.jobs < 0 {
		return opts, usageErrorf("--jobs must not be negative")
	}
	for _, pair := range d.constants {
		name, value, found := strings.Cut(pair, "=")
		if _, twice := opts.Constants[name]; !found || twice {
			return opts, usageErrorf("--const %s: want NAME=VALUE, once for each input", pair)
		}
		opts.Constants[name] = value
	}
	return opts, nil
}

// newProgress shows a bar of total steps when standard error is a terminal.
func newProgress(cmd *cobra.Command, label string, total int) (step, done func()) {
	stream, isFile := cmd.ErrOrStderr().(*os.File)
	if !isFile || !term.IsTerminal(int(stream.Fd())) || total == 0 {
		return func() {}, func() {}
	}
	bar := progressbar.NewOptions(total, progressbar.OptionSetWriter(stream), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetWidth(30))
	// A bar that cannot be drawn is no reason to stop the work.
	return func() { _ = bar.Add(1) }, func() { _ = bar.Clear() }
}
