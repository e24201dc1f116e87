package dataset

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qtool/internal/picture"
	"qtool/internal/text"
)

// processorConfig is a Hugging Face preprocessor_config.json. A step whose switch is absent is on if it has settings.
type processorConfig struct {
	Type          string `json:"image_processor_type"`
	ExtractorType string `json:"feature_extractor_type"`

	DoResize     *bool `json:"do_resize"`
	DoCenterCrop *bool `json:"do_center_crop"`
	DoRescale    *bool `json:"do_rescale"`
	DoNormalize  *bool `json:"do_normalize"`
	DoFlip       bool  `json:"do_flip_channel_order"`

	Size          processorSize `json:"size"`
	CropSize      processorSize `json:"crop_size"`
	CropShare     float64       `json:"crop_pct"`
	Resample      *int          `json:"resample"`
	RescaleFactor float64       `json:"rescale_factor"`
	Mean          numbers       `json:"image_mean"`
	Std           numbers       `json:"image_std"`

	// These steps are not supported.
	LongestSide   int  `json:"max_size"`
	RescaleOffset bool `json:"rescale_offset"`
	IncludeTop    bool `json:"include_top"`
	KeepAspect    bool `json:"keep_aspect_ratio"`
}

// processorSize is a number, whose meaning depends on the processor, or an object.
type processorSize struct {
	Height   int `json:"height"`
	Width    int `json:"width"`
	Shortest int `json:"shortest_edge"`
	Longest  int `json:"longest_edge"`
	bare     int
}

func (s *processorSize) UnmarshalJSON(data []byte) error {
	type object processorSize
	if data[0] == '{' {
		return json.Unmarshal(data, (*object)(s))
	}
	return json.Unmarshal(data, &s.bare)
}

func (s processorSize) box() Size {
	side := cmp.Or(s.bare, s.Shortest)
	return Size{cmp.Or(s.Height, side), cmp.Or(s.Width, side)}
}

// numbers is a list, or one number.
type numbers []float64

func (n *numbers) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	// The decoder would read it as 0.
	if data[0] == '[' && bytes.Contains(data, []byte("null")) {
		return errors.New("a list of numbers holds null")
	}
	return json.Unmarshal(data, (*[]float64)(n))
}

func switchedOn(flag *bool, otherwise bool) bool {
	return flag == nil && otherwise || flag != nil && *flag
}

// pillowFilters names Pillow's resampling codes.
var pillowFilters = map[int]string{0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}

func parseProcessorConfig(content []byte) (p preset, err error) {
	var c processorConfig
	if err := text.DecodeJSON(content, &c); err != nil {
		return p, err
	}
	if err := cmp.Or(c.checkSwitches(content), c.checkSupported()); err != nil {
		return p, err
	}
	p.cropDown, p.Scale = true, 1
	if switchedOn(c.DoRescale, true) {
		p.Scale = Fraction(cmp.Or(c.RescaleFactor, 1.0/255))
	}
	if switchedOn(c.DoNormalize, c.Mean != nil) {
		if p.Mean, p.Std = c.Mean, c.Std; p.Mean == nil || p.Std == nil {
			return p, errors.New("normalises without stating image_mean and image_std; add them")
		}
	}
	if c.DoFlip {
		p.Channels = "bgr"
	}
	if c.Resample != nil {
		if p.Filter = pillowFilters[*c.Resample]; p.Filter == "" {
			return p, fmt.Errorf("resample %d is not supported", *c.Resample)
		}
	}
	if err := c.setGeometry(&p); err != nil {
		return p, err
	}
	return p, p.Check()
}

const unsupportedStep = " is not supported; describe the preprocessing with flags, or save preprocessed arrays"

// is reports whether the processor is that of one of the given families of models.
func (c *processorConfig) is(families ...string) bool {
	return slices.ContainsFunc(families, func(family string) bool { return strings.HasPrefix(cmp.Or(c.Type, c.ExtractorType), family) })
}

// knownSwitches are those that are followed, and those that leave the pixels alone.
var knownSwitches = []string{
	"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip_channel_order",
	"do_convert_rgb", "do_reduce_labels", "do_convert_annotations",
}

// defaultSwitches lists, by family, the other steps that are on unless the file says otherwise.
var defaultSwitches = map[string][]string{
	"Owlv2": {"do_pad"}, "Swin2SR": {"do_pad"}, "Donut": {"do_pad", "do_thumbnail"}, "Nougat": {"do_crop_margin", "do_pad", "do_thumbnail"},
}

// checkSwitches refuses every step that is on and unknown, so that none is left out in silence.
func (c *processorConfig) checkSwitches(content []byte) error {
	keys := map[string]any{}
	for family, switches := range defaultSwitches {
		for i := 0; c.is(family) && i < len(switches); i++ {
			keys[switches[i]] = true
		}
	}
	if err := text.DecodeJSON(content, &keys); err != nil {
		return err
	}
	var unknown []string
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		step, _ := keys[key].(float64)
		rounds := step > 1 && slices.Contains([]string{"size_divisor", "size_divisibility", "ensure_multiple_of"}, key)
		if rounds && !c.fitsMultiple(int(step)) || keys[key] == true && strings.HasPrefix(key, "do_") && !slices.Contains(knownSwitches, key) {
			unknown = append(unknown, key)
		}
	}
	if unknown != nil {
		return errors.New(strings.Join(unknown, " with ") + unsupportedStep)
	}
	return nil
}

// fitsMultiple reports whether rounding the size to a multiple of step changes nothing.
func (c *processorConfig) fitsMultiple(step int) bool {
	size := c.Size.box()
	return step > 0 && size.Height > 0 && c.Size.Shortest == 0 && size.Height%step == 0 && size.Width%step == 0
}

func (c *processorConfig) checkSupported() error {
	for _, step := range []struct {
		key  string
		used bool
	}{
		{"longest_edge", c.Size.Longest != 0}, {"max_size", c.LongestSide != 0}, {"rescale_offset", c.RescaleOffset},
		{"include_top", c.IncludeTop}, {"keep_aspect_ratio", c.KeepAspect},
		{"do_center_crop without do_resize", !switchedOn(c.DoResize, true) && switchedOn(c.DoCenterCrop, false)},
	} {
		if step.used {
			return errors.New(step.key + unsupportedStep)
		}
	}
	if c.Size == (processorSize{}) && c.Mean == nil && c.RescaleFactor == 0 {
		return errors.New("not the settings of an image processor: no size, image_mean or rescale_factor")
	}
	return nil
}

func (c *processorConfig) setGeometry(p *preset) error {
	if !switchedOn(c.DoResize, c.Size != processorSize{}) {
		return nil
	}
	size := c.Size.box()
	if err := picture.CheckSize(size.Width, size.Height); err != nil {
		return fmt.Errorf("size: %w", err)
	}
	// LeViT's size is that of the crop, around which it leaves ImageNet's usual margin.
	if c.is("Levit") && c.Size.Height == 0 {
		side := int(256.0 / 224 * float64(size.Height))
		size = Size{side, side}
	}
	p.Size = size
	switch {
	case c.CropShare != 0:
		// ConvNeXt's processor, which ResNets use too, stops cropping at this size.
		if size.Height < 384 || !c.is("ConvNext") {
			p.Resize, p.CropRatio = "crop", c.CropShare
		}
	case switchedOn(c.DoCenterCrop, c.CropSize != processorSize{}):
		p.Resize, p.Size = "crop", c.CropSize.box()
		if p.Size.Height < 1 || p.Size.Width < 1 || p.Size.Height > size.Height || p.Size.Width > size.Width {
			return errors.New("crop_size must be given and be no larger than size")
		}
		p.CropRatio = float64(max(p.Size.Height, p.Size.Width)) / float64(size.Height)
		// A bare number is the shorter side, except to these processors.
		if c.Size.Height != 0 || c.Size.bare != 0 && c.is("DeiT", "Beit") {
			p.before, p.CropRatio = size, 0
		}
	case c.Size.Shortest != 0:
		return errors.New("shortest_edge without a crop is not supported; describe the preprocessing with flags")
	}
	return nil
}
