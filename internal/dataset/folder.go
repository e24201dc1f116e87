package dataset

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

func openFolder(dir string, inputs []*ir.Value, opts Options) (*source, error) {
	files, err := listFiles(dir)
	if err != nil {
		return nil, err
	}
	if sets := testSets(dir, files); len(sets) > 0 {
		return openTestSets(sets, inputs), nil
	}
	archives, images := only(files, isArchive), only(files, isImage)
	recordings, unsupported := only(files, isRecording), only(files, isOtherRecording)
	if mostlyRecordings(files) {
		if len(unsupported) > 0 {
			opts.Warn("passed over recordings in formats that are not supported: " + text.Some(unsupported, 3))
		}
		return openRecordings(recordings, inputs, opts)
	}
	// Among both kinds, preprocessing says that the images are meant, and else a few may illustrate a README.
	if len(images) > 0 && (mostlyImages(files) || opts.Images.given()) {
		if others := only(files, isOtherImage); len(others) > 0 {
			opts.Warn("passed over images in formats that are not supported: " + text.Some(others, 3))
		}
		return openImages(images, inputs, opts.Images)
	}
	if len(archives) > 0 {
		return openFeedFiles(archives, inputs), nil
	}
	if len(unsupported) > 0 {
		return nil, fmt.Errorf("%s: %w", filepath.Base(unsupported[0]), errOtherRecordings)
	}
	return nil, errors.New("holds no samples: no .npy, .npz, .safetensors, input_0.pb, JPEG, PNG, WebP, BMP, TIFF, WAV, FLAC, MP3 or Ogg file")
}

// mostlyRecordings lets an album come with its cover.
func mostlyRecordings(files []string) bool {
	recordings := len(only(files, isRecording))
	return recordings >= len(only(files, isImage)) && recordings > len(only(files, isArchive))
}

func mostlyImages(files []string) bool {
	return len(only(files, isImage)) > len(only(files, isArchive))
}

func only(files []string, keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !keep(file) })
}

// openFeedFiles takes each file as one whole feed.
func openFeedFiles(files []string, inputs []*ir.Value) *source {
	read := func(sample int, b *buffers) (_ []*tensor.Tensor, err error) {
		a, err := openArchive(files[sample])
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, a.file.Close()) }()
		arrays, err := a.arraysFor(inputs)
		if err != nil {
			return nil, err
		}
		return readEach(inputs, b, func(i int) (*tensor.Tensor, error) {
			if !shapeFits(arrays[i].shape, inputs[i].Type) {
				return nil, mismatch(inputs[i], arrays[i].elem, arrays[i].shape, "; each file in a folder is one whole feed")
			}
			return arrays[i].whole(b)
		})
	}
	return &source{rows: len(files), batch: 1, files: files, read: read}
}
