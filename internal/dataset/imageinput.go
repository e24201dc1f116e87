package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/picture"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// imageInput is preprocessing settled against a model's input. A side of Size that is still 0 follows the image.
type imageInput struct {
	preset
	input *ir.Value
	// batched is false for an input of one image without a batch axis.
	batched         bool
	batch, channels int
	// values[c][v] is what pixel value v becomes in channel c, and border[c] what the pad value does.
	values [3][256]float32
	border [3]float32
}

func newImageInput(inputs []*ir.Value, settings Preprocess) (*imageInput, error) {
	if len(inputs) > 1 {
		return nil, fmt.Errorf("images feed one input, and the model has %s; save whole feeds as .npz%s", text.Some(inputNames(inputs), 8), constantsHint(inputs))
	}
	resolved, err := settings.resolve()
	if err != nil {
		return nil, err
	}
	in := &imageInput{preset: resolved, input: inputs[0], batched: inputs[0].Type.Rank() != 3, batch: 1}
	if err := in.settleShape(); err != nil {
		return nil, fmt.Errorf("input %q is %s: %w", in.input.Name, describe(in.input.Type), err)
	}
	return in, in.settleValues()
}

func (in *imageInput) settleShape() error {
	if t := in.input.Type; t.Shape != nil && t.Rank() != 3 && t.Rank() != 4 || !t.Elem.IsFloat() && t.Elem != tensor.Uint8 {
		return errors.New("images need float or uint8 with 3 or 4 axes")
	}
	first := 0
	if in.batched {
		first, in.batch = 1, max(fixedSize(in.input, 0), 1)
	}
	sizes := [3]int{fixedSize(in.input, first), fixedSize(in.input, first+1), fixedSize(in.input, first+2)}
	if in.Layout = cmp.Or(in.Layout, in.statedLayout(sizes)); in.Layout == "" {
		return errors.New("no one axis has 1 or 3 channels; give --layout nchw or nhwc")
	}
	channels, stated := sizes[0], Size{sizes[1], sizes[2]}
	if in.Layout == "nhwc" {
		channels, stated = sizes[2], Size{sizes[0], sizes[1]}
	}
	if in.channels = 3; in.Channels == "grey" || in.Channels == "" && channels == 1 {
		in.channels = 1
	}
	if channels != 0 && channels != in.channels {
		return fmt.Errorf("%s images in layout %s do not have %s", cmp.Or(in.Channels, "rgb"), in.Layout, text.Count(channels, "channel"))
	}
	return in.settleSize(stated)
}

func (in *imageInput) statedLayout(sizes [3]int) string {
	first, last := sizes[0] == 1 || sizes[0] == 3, sizes[2] == 1 || sizes[2] == 3
	switch {
	case first && !last, sizes == [3]int{} && in.Preset != "":
		return "nchw"
	case last && !first:
		return "nhwc"
	}
	return ""
}

func (in *imageInput) settleSize(stated Size) error {
	given := in.Size
	in.Size = Size{cmp.Or(stated.Height, given.Height, in.usual.Height), cmp.Or(stated.Width, given.Width, in.usual.Width)}
	switch {
	case given != Size{} && given != in.Size:
		return fmt.Errorf("the preprocessing makes images %d high and %d wide", given.Height, given.Width)
	case in.CropRatio != 0 && in.Resize == "":
		in.Resize = "crop"
	}
	if in.Resize != "" && in.Resize != "stretch" && (in.Size.Height == 0 || in.Size.Width == 0) {
		return fmt.Errorf("resizing by %s needs both sides; give --image-size", in.Resize)
	}
	return picture.CheckSize(max(in.Size.Width, 1), max(in.Size.Height, 1))
}

func (in *imageInput) settleValues() error {
	if err := in.checkNormalisation(); err != nil {
		return err
	}
	for c := range in.channels {
		mean, std := 0.0, 1.0
		if len(in.Mean) > 0 {
			mean = in.Mean[c%len(in.Mean)]
		}
		if len(in.Std) > 0 {
			std = in.Std[c%len(in.Std)]
		}
		value := func(pixel float64) float32 { return float32((pixel*float64(cmp.Or(in.Scale, 1)) - mean) / std) }
		for v := range in.values[c] {
			in.values[c][v] = value(float64(v))
		}
		in.border[c] = value(*cmp.Or(in.PadValue, new(0.0)))
	}
	return nil
}

// checkNormalisation refuses to guess: a wrong normalisation gives wrong ranges and no other sign.
func (in *imageInput) checkNormalisation() error {
	given := slices.Concat(in.Mean, in.Std)
	switch {
	case in.input.Type.Elem == tensor.Uint8:
		if len(given) > 0 || in.Scale != 0 && in.Scale != 1 {
			return fmt.Errorf("input %q takes uint8 pixels as they are; give no preset, scale, mean or std", in.input.Name)
		}
	case in.Scale == 0 && len(given) == 0:
		return errors.New("say how the model wants pixels: --preprocess imagenet, yolo or a preprocessor_config.json, " +
			"or --pixel-scale, --mean and --std (--pixel-scale 1 keeps 0 to 255)")
	case in.Scale == 0 && slices.Max(given) <= 1:
		return errors.New("a mean and std of at most 1 need --pixel-scale: 1/255 if they are for pixels from 0 to 1, or else 1")
	case len(in.Mean) > 1 && len(in.Mean) != in.channels, len(in.Std) > 1 && len(in.Std) != in.channels:
		return fmt.Errorf("mean %v and std %v must each have one value, or one for each of the %s", in.Mean, in.Std, text.Count(in.channels, "channel"))
	}
	return nil
}
