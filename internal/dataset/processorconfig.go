package dataset

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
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
	if err := c.checkSupported(); err != nil {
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

func (c *processorConfig) checkSupported() error {
	const advice = "; describe the preprocessing with flags, or save preprocessed arrays"
	for _, step := range []struct {
		key  string
		used bool
	}{
		{"longest_edge", c.Size.Longest != 0}, {"max_size", c.LongestSide != 0}, {"rescale_offset", c.RescaleOffset},
		{"include_top", c.IncludeTop}, {"keep_aspect_ratio", c.KeepAspect},
		{"do_center_crop without do_resize", !switchedOn(c.DoResize, true) && switchedOn(c.DoCenterCrop, false)},
	} {
		if step.used {
			return errors.New(step.key + " is not supported" + advice)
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
	p.Size = size
	switch {
	case c.CropShare != 0:
		// ConvNeXt's processor, which ResNets use too, stops cropping at this size.
		if size.Height < 384 || !strings.HasPrefix(cmp.Or(c.Type, c.ExtractorType), "ConvNext") {
			p.Resize, p.CropRatio = "crop", c.CropShare
		}
	case switchedOn(c.DoCenterCrop, c.CropSize != processorSize{}):
		p.Resize, p.Size = "crop", c.CropSize.box()
		if p.Size.Height < 1 || p.Size.Width < 1 || p.Size.Height > size.Height || p.Size.Width > size.Width {
			return errors.New("crop_size must be given and be no larger than size")
		}
		p.CropRatio = float64(max(p.Size.Height, p.Size.Width)) / float64(size.Height)
		// A bare number is the shorter side, except to these processors.
		if kind := cmp.Or(c.Type, c.ExtractorType); c.Size.Height != 0 || c.Size.bare != 0 && (strings.HasPrefix(kind, "DeiT") || strings.HasPrefix(kind, "Beit")) {
			p.before, p.CropRatio = size, 0
		}
	case c.Size.Shortest != 0:
		return errors.New("shortest_edge without a crop is not supported; describe the preprocessing with flags")
	}
	return nil
}
