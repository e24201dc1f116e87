package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/audio"
	"qtool/internal/choose"
	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/onnxio"
	"qtool/internal/recipe"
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
	text           dataset.Text
	images         dataset.Preprocess
	padValue       float64
	audio          dataset.Audio
	overlap        int
	states         []string
	// work is the most that the command does with a sample.
	work memory.Work
	// recipePreprocess is what the image flags change, when the command has a recipe.
	recipePreprocess *dataset.Preprocess
	// folder is nil unless the command was given an export, of which model is the one in hand.
	folder *export.Folder
	model  export.Model
	// generation is nil unless that export generates text from the data.
	generation *generation
	// task is the model's part in that, once the data is open.
	task choose.Task
}

func (d *dataFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.path, "data", "", "samples at `PATH`: .npy, .npz, .safetensors, a folder of those, of images or of recordings, or text")
	flags.IntVar(&d.samples, "samples", 0, "use `N` evenly spaced samples (default all)")
	flags.IntVar(&d.jobs, "jobs", 0, "work on `N` cores (default all)")
	flags.Var(new(byteSize), maxMemoryFlag, "stay within `SIZE` of memory, such as 2GiB (default: the cgroup's limit, or what is available)")
	flags.StringArrayVar(&d.constants, "const", nil, "`NAME=VALUE` for an input that the data lacks: a number or an .npy file (repeatable)")
	flags.StringArrayVar(&d.states, "state", nil, "`OUTPUT=INPUT` that carries a state from each chunk of a recording to the next (repeatable)")
	flags.StringVar(&d.mask, "mask", "", "the `INPUT` whose zeros mark padded positions, or none (default: found by its name)")
	flags.BoolVar(&d.skipUnreadable, "skip-unreadable", false, "warn of a sample that cannot be read, and go on")

	flags.StringVar(&d.text.Tokenizer, "tokenizer", "", "text: the tokenizer.json `FILE` (default: the one beside the model)")
	flags.IntVar(&d.text.MaxLength, "max-length", 0, "text: cut lines to `N` tokens (default: the model's length, the tokenizer's, or 512)")
	flags.BoolVar(&d.text.Pad, "pad-to-max-length", false, "text: pad every line to the maximum length")
	flags.StringSliceVar(&d.text.Keys, "text-key", nil, "text: the `KEY` of a JSON line to read, or two for a pair (default text, or messages)")
	flags.StringVar(&d.text.ChatTemplate, "chat-template", "", "text: the Jinja `FILE` that renders JSON lines of messages (default: the tokenizer's)")

	flags.IntVar(&d.audio.Rate, "sample-rate", 0, "audio: resample to `HERTZ` (default: that of --preprocess, or 16000)")
	flags.IntVar(&d.audio.Chunk, "chunk", 0, "audio: feed `N` samples at a time (default: the model's length, else 36 ms with --state, or up to 30 s)")
	flags.IntVar(&d.overlap, "overlap", 0, "audio: start each chunk with the last `N` samples of the one before")

	images := &d.images
	flags.StringVar(&images.Preset, "preprocess", "", "images: a `PRESET`, imagenet or yolo, or a recipe; images and audio: a preprocessor_config.json")
	flags.TextVar(&images.Size, "image-size", dataset.Size{}, "images: `HxW`, where the model does not state it")
	flags.StringVar(&images.Resize, "resize", "", "images: `MODE` stretch, crop, letterbox or pad (default stretch)")
	flags.StringVar(&images.Filter, "resize-filter", "", "images: `FILTER` nearest, bilinear, bicubic, lanczos or opencv (default bilinear)")
	flags.Float64Var(&images.CropRatio, "crop-ratio", 0, "images: the `SHARE` of the shorter side that crop keeps (default 1)")
	flags.Float64Var(&d.padValue, "pad-value", 0, "images: the grey `LEVEL` of borders, from 0 to 255")
	flags.StringVar(&images.Channels, "channels", "", "images: `ORDER` rgb, bgr or grey (default rgb, or grey for one channel)")
	flags.StringVar(&images.Layout, "layout", "", "images: `LAYOUT` nchw or nhwc, where the model does not show it")
	flags.TextVar(&images.Scale, "pixel-scale", dataset.Fraction(0), "images: the `FACTOR` for pixels from 0 to 255, such as 1/255")
	flags.Float64SliceVar(&images.Mean, "mean", nil, "images: subtract `VALUES`, one or one a channel, after scaling")
	flags.Float64SliceVar(&images.Std, "std", nil, "images: then divide by `VALUES`")
	flags.BoolVar(&images.IgnoreEXIF, "ignore-exif", false, "images: do not turn photographs upright")
	for _, name := range []string{"mean", "std"} {
		flags.Lookup(name).DefValue = ""
	}
}

// open returns the samples as feeds for a model, or nil when --data was not given.
func (d *dataFlags) open(cmd *cobra.Command, file *onnxio.File) (data *dataset.Set, err error) {
	if d.folder == nil {
		alone := *d
		data, err = alone.openAlone(cmd, file.Paths[0], file.Model)
		d.task = alone.task
	} else {
		data, err = d.openInFolder(cmd, file.Model)
	}
	if data == nil || err != nil {
		return nil, err
	}
	// A decoder's samples are generated from the whole of the data, so only they can be cut.
	if d.shards > 0 {
		data = data.Shard(d.shard, d.shards)
	}
	if err := expectSamples(file.Model, data, d.work); err != nil {
		return nil, errors.Join(err, data.Close())
	}
	return data, nil
}

func (d *dataFlags) openInFolder(cmd *cobra.Command, m *ir.Model) (*dataset.Set, error) {
	d.task = d.generation.taskOf(d.model)
	feeds, err := d.generation.feedsFor(cmd, d, d.model)
	if feeds != nil || err != nil {
		return feeds, err
	}
	return d.read(cmd, m)
}

// read returns the data itself as feeds for m.
func (d *dataFlags) read(cmd *cobra.Command, m *ir.Model) (*dataset.Set, error) {
	opts, err := d.completedOptions(cmd)
	if err != nil || d.path == "" {
		return nil, err
	}
	data, err := dataset.Open(d.path, m.Graph.Feeds(), opts)
	if err != nil {
		return nil, err
	}
	carried, err := data.CarriedBy(cmd.Context(), m, nil)
	if err == nil {
		err = filesOf(cmd).reads(slices.AppendSeq(append(data.Files(), opts.Images.Preset, opts.Audio.Config), maps.Values(opts.Constants))...)
	}
	if err != nil {
		return nil, errors.Join(err, data.Close())
	}
	return carried, nil
}

// completedOptions adds the export's files to the flags, and names each the first time that it is used.
func (d *dataFlags) completedOptions(cmd *cobra.Command) (dataset.Options, error) {
	opts, err := d.options(cmd)
	if err != nil {
		return opts, err
	}
	opts, used := opts.WithExport(d.folder, d.path)
	if opts.Text.Tokenizer == "" && slices.ContainsFunc([]string{"max-length", "pad-to-max-length", "text-key", "chat-template"}, cmd.Flags().Changed) {
		return opts, usageErrorf("--max-length, --pad-to-max-length, --text-key and --chat-template need --tokenizer")
	}
	files := filesOf(cmd)
	for _, path := range used {
		if !slices.Contains(files.announced, path) {
			files.announced = append(files.announced, path)
			printLines(cmd.ErrOrStderr(), fmt.Sprintf("Reading the data with %s", path))
		}
	}
	return opts, files.reads(used...)
}

func (d *dataFlags) options(cmd *cobra.Command) (dataset.Options, error) {
	opts := dataset.Options{
		Samples: d.samples, SkipUnreadable: d.skipUnreadable,
		Constants: map[string]string{}, Mask: d.mask,
		Warn: func(message string) { warnf(cmd, "%s", message) },
	}
	if cmd.Flags().Changed("pad-value") {
		d.images.PadValue = &d.padValue
	}
	images := d.images
	if hasExtension(images.Preset, ".yaml", ".yml") {
		wanted, err := recipe.Load(images.Preset)
		if err == nil && wanted.Preprocess == nil {
			err = fmt.Errorf("%s has no preprocess key", images.Preset)
		}
		if err != nil {
			return opts, err
		}
		images.Preset, d.recipePreprocess = "", wanted.Preprocess
	}
	if err := errors.Join(d.check(cmd), images.Check()); err != nil {
		return opts, usageErrorf("%w", err)
	}
	if opts.Text, opts.Images = d.text, images; d.recipePreprocess != nil {
		opts.Images = images.Over(*d.recipePreprocess)
	}
	opts.Audio = d.audio
	if hasExtension(opts.Images.Preset, ".json") {
		opts.Audio.Config = opts.Images.Preset
	}
	if cmd.Flags().Changed("overlap") {
		opts.Audio.Overlap = &d.overlap
	}
	for _, pair := range d.states {
		output, input, found := strings.Cut(pair, "=")
		if !found || slices.ContainsFunc(opts.States, func(s dataset.State) bool { return s.Input == input }) {
			return opts, usageErrorf("--state %s: want OUTPUT=INPUT, once for each input", pair)
		}
		opts.States = append(opts.States, dataset.State{Output: output, Input: input})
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

func (d *dataFlags) check(cmd *cobra.Command) error {
	switch changed := cmd.Flags().Changed; {
	case d.samples < 1 && changed("samples"):
		return errors.New("--samples must be at least 1")
	case d.jobs < 0:
		return errors.New("--jobs must not be negative")
	case changed("sample-rate") && audio.CheckRate(d.audio.Rate) != nil:
		return fmt.Errorf("--sample-rate: %w", audio.CheckRate(d.audio.Rate))
	case changed("chunk") && (d.audio.Chunk < 1 || d.audio.Chunk > audio.MaxLength):
		return fmt.Errorf("--chunk must be from 1 to %d", audio.MaxLength)
	case d.overlap < 0 || d.overlap > audio.MaxLength:
		return fmt.Errorf("--overlap must be from 0 to %d", audio.MaxLength)
	case d.text.MaxLength < 1 && changed("max-length"):
		return errors.New("--max-length must be at least 1")
	case len(d.text.Keys) > 2 || len(d.text.Keys) == 0 && changed("text-key"):
		return errors.New("--text-key takes one key, or two for a pair")
	}
	return nil
}
