package dataset

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// Options say how to read data.
type Options struct {
	// Samples keeps that many evenly spaced samples; 0 keeps all.
	Samples int
	// Images, Text and Audio apply to data of those kinds.
	Images Preprocess
	Text   Text
	Audio  Audio
	// States start each recording at zero, or at their constant. They stay there until the set is CarriedBy a model.
	States []State
	// Constants gives, by input name, a number or an array file for inputs that the data lacks.
	Constants map[string]string
	// Mask names the input that marks padded positions with 0, or is "none". By default it is found by its name.
	Mask string
	// SkipUnreadable makes Each warn of a sample that cannot be read, and go on.
	SkipUnreadable bool
	// Warn receives warnings; it may be nil.
	Warn func(string)
}

// Open returns the samples at path as feeds for the given inputs.
func Open(path string, inputs []*ir.Value, opts Options) (*Set, error) {
	if opts.Warn == nil {
		opts.Warn = func(string) {}
	}
	given, err := withFirstStates(opts.Constants, opts.States, inputNames(inputs))
	if err != nil {
		return nil, err
	}
	constants, err := parseConstants(inputs, given, opts.Warn)
	if err != nil {
		return nil, err
	}
	mask, err := findMask(inputs, opts.Mask)
	if err != nil {
		return nil, err
	}
	s, err := openSource(path, constants.others, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s.path, s.mask = path, mask+1
	s.inputs, s.states = inputs, opts.States
	s.ordered = s.ordered || len(s.states) > 0
	constants.wrap(s)
	if opts.SkipUnreadable {
		s.skip = opts.Warn
	}
	for _, unused := range s.unusedOptions(opts) {
		opts.Warn(path + ": " + unused)
	}
	if left := s.rows % s.batch; left > 0 {
		opts.Warn(fmt.Sprintf("%s: the model takes batches of %d, which leaves out the last %s", path, s.batch, text.Count(left, "row")))
	}
	return (&Set{source: s}).Spread(opts.Samples), nil
}

func (s *source) unusedOptions(opts Options) (warnings []string) {
	// One preprocessor_config.json is offered for both kinds.
	if opts.Images.Preset == opts.Audio.Config {
		opts.Audio.Config = ""
		if s.audio {
			opts.Images.Preset = ""
		}
	}
	if opts.Images.given() && !s.images {
		warnings = append(warnings, "not image files, so the preprocessing is not applied")
	}
	if opts.Audio != (Audio{}) && !s.audio {
		warnings = append(warnings, "not recordings, so the settings for audio are not applied")
	}
	return warnings
}

func openSource(path string, inputs []*ir.Value, opts Options) (*source, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, withoutPath(err)
	case len(inputs) == 0:
		return openNothing(path), nil
	case opts.Text.Tokenizer != "":
		if info.IsDir() || isArchive(path) {
			return nil, errors.New("--tokenizer is for a file of text or JSON Lines")
		}
		return openText(path, inputs, opts.Text)
	case info.IsDir():
		return openFolder(path, inputs, opts)
	case isImage(path):
		return openImages([]string{path}, inputs, opts.Images)
	case isRecording(path):
		return openRecordings([]string{path}, inputs, opts)
	case isOtherRecording(path):
		return nil, errOtherRecordings
	case isPickled(path):
		return nil, errPickled
	case isArchive(path):
		return openStack(path, inputs)
	}
	return nil, errors.New("not a kind of data that qtool reads: give an .npy, .npz or .safetensors file, a folder, an image, a recording, or text with --tokenizer")
}

func isPickled(path string) bool {
	return slices.Contains([]string{".pkl", ".pickle", ".pt", ".pth"}, extension(path))
}

// openNothing serves a model without inputs: one empty feed, or one for each folder of ONNX's test layout.
func openNothing(path string) *source {
	files, _ := listFiles(path) // Anything but a readable folder has no test sets.
	read := func(int, *buffers) ([]*tensor.Tensor, error) { return nil, nil }
	return &source{rows: max(1, len(testSets(path, files))), batch: 1, read: read}
}
