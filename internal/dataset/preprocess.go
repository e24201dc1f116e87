package dataset

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"qtool/internal/picture"
	"qtool/internal/text"
)

// Preprocess says how an image becomes a tensor. It is also a recipe's preprocess key. Zero fields are unset.
type Preprocess struct {
	// Preset names the settings that the other fields change: imagenet, yolo, or a preprocessor_config.json.
	Preset string `yaml:"preset,omitempty"`
	// Size is needed only where the model does not state it.
	Size Size `yaml:"size,omitempty"`
	// Resize is stretch, crop, letterbox or pad.
	Resize string `yaml:"resize,omitempty"`
	// CropRatio is the share of the shorter side that crop keeps.
	CropRatio float64 `yaml:"crop_ratio,omitempty"`
	// PadValue is the grey level of the borders that letterbox and pad add.
	PadValue *float64 `yaml:"pad_value,omitempty"`
	Filter   string   `yaml:"filter,omitempty"`
	Channels string   `yaml:"channels,omitempty"`
	Layout   string   `yaml:"layout,omitempty"`
	// A pixel v from 0 to 255 becomes (v*Scale - Mean) / Std, with the channels in the order of Channels.
	Scale      Fraction  `yaml:"scale,omitempty"`
	Mean       []float64 `yaml:"mean,omitempty,flow"`
	Std        []float64 `yaml:"std,omitempty,flow"`
	IgnoreEXIF bool      `yaml:"ignore_exif,omitempty"`
}

// Size is a height and a width, written 224 or 48x320.
type Size struct{ Height, Width int }

// MarshalText writes HEIGHTxWIDTH.
func (s Size) MarshalText() ([]byte, error) {
	if s == (Size{}) {
		return nil, nil
	}
	return fmt.Appendf(nil, "%dx%d", s.Height, s.Width), nil
}

// UnmarshalText reads one side or HEIGHTxWIDTH.
func (s *Size) UnmarshalText(value []byte) error {
	height, width, both := strings.Cut(string(value), "x")
	if !both {
		width = height
	}
	var errHeight, errWidth error
	s.Height, errHeight = strconv.Atoi(height)
	s.Width, errWidth = strconv.Atoi(width)
	if errHeight != nil || errWidth != nil {
		return fmt.Errorf("%q is not a size such as 224 or 48x320", value)
	}
	return picture.CheckSize(s.Width, s.Height)
}

// Fraction is a positive number that may be written 1/255.
type Fraction float64

// MarshalText writes the number in decimal.
func (f Fraction) MarshalText() ([]byte, error) {
	if f == 0 {
		return nil, nil
	}
	return strconv.AppendFloat(nil, float64(f), 'g', -1, 64), nil
}

// UnmarshalText reads a number or a quotient.
func (f *Fraction) UnmarshalText(value []byte) error {
	top, bottom, divided := strings.Cut(string(value), "/")
	if !divided {
		bottom = "1"
	}
	a, errTop := strconv.ParseFloat(strings.TrimSpace(top), 64)
	b, errBottom := strconv.ParseFloat(strings.TrimSpace(bottom), 64)
	if *f = Fraction(a / b); errTop != nil || errBottom != nil || !isFinite(a/b) || a/b <= 0 {
		return fmt.Errorf("%q is not a positive number such as 1 or 1/255", value)
	}
	return nil
}

func isFinite(v float64) bool { return math.Abs(v) <= math.MaxFloat64 }

func (p Preprocess) given() bool { return !reflect.ValueOf(p).IsZero() }

// Over returns base with the fields that p sets changed. A preset in p replaces base altogether.
func (p Preprocess) Over(base Preprocess) Preprocess {
	if p.Preset != "" {
		return p
	}
	p.Preset, p.Size, p.Resize = base.Preset, cmp.Or(p.Size, base.Size), cmp.Or(p.Resize, base.Resize)
	p.CropRatio, p.PadValue, p.Filter = cmp.Or(p.CropRatio, base.CropRatio), cmp.Or(p.PadValue, base.PadValue), cmp.Or(p.Filter, base.Filter)
	p.Channels, p.Layout, p.Scale = cmp.Or(p.Channels, base.Channels), cmp.Or(p.Layout, base.Layout), cmp.Or(p.Scale, base.Scale)
	p.IgnoreEXIF = p.IgnoreEXIF || base.IgnoreEXIF
	if p.Mean == nil {
		p.Mean = base.Mean
	}
	if p.Std == nil {
		p.Std = base.Std
	}
	return p
}

// PreprocessChoices returns the names that settings take, by their keys in a recipe.
func PreprocessChoices() map[string][]string {
	return map[string][]string{
		"preset":   slices.Sorted(maps.Keys(presets)),
		"resize":   {"stretch", "crop", "letterbox", "pad"},
		"filter":   slices.Sorted(maps.Keys(picture.Filters)),
		"channels": {"rgb", "bgr", "grey"},
		"layout":   {"nchw", "nhwc"},
	}
}

// Check reports the first setting that can never be right.
func (p Preprocess) Check() error {
	for _, choice := range []struct{ key, value string }{{"resize", p.Resize}, {"filter", p.Filter}, {"channels", p.Channels}, {"layout", p.Layout}} {
		if valid := PreprocessChoices()[choice.key]; choice.value != "" && !slices.Contains(valid, choice.value) {
			return fmt.Errorf("unknown %s %q%s", choice.key, choice.value, text.Suggest(choice.value, valid))
		}
	}
	if _, known := presets[p.Preset]; !known && p.Preset != "" && extension(p.Preset) != ".json" {
		return fmt.Errorf("unknown preset %q: want imagenet, yolo, or a preprocessor_config.json", p.Preset)
	}
	if !isFinite(p.CropRatio) || p.CropRatio != 0 && p.CropRatio < 0.01 || p.CropRatio > 1 {
		return fmt.Errorf("the crop ratio %v is not from 0.01 to 1", p.CropRatio)
	}
	if v := p.PadValue; v != nil && (!isFinite(*v) || *v < 0 || *v > 255) {
		return fmt.Errorf("the pad value %v is not a grey level from 0 to 255", *v)
	}
	if slices.Contains(p.Std, 0) || slices.ContainsFunc(slices.Concat(p.Mean, p.Std), func(v float64) bool { return !isFinite(v) }) {
		return fmt.Errorf("mean %v and std %v must be finite, and std not 0", p.Mean, p.Std)
	}
	return nil
}

// preset is a published way to preprocess, with the details that no flag sets.
type preset struct {
	Preprocess
	// usual is the size for a model that states none.
	usual Size
	// before, if set, is the size to stretch to ahead of a crop.
	before Size
	// cropDown rounds the crop's offset down, as transformers does. torchvision rounds it to even.
	cropDown bool
}

var presets = map[string]preset{
	"imagenet": {usual: Size{224, 224}, Preprocess: Preprocess{
		Resize: "crop", CropRatio: 0.875, Scale: 1.0 / 255, Mean: []float64{0.485, 0.456, 0.406}, Std: []float64{0.229, 0.224, 0.225},
	}},
	"yolo": {usual: Size{640, 640}, Preprocess: Preprocess{Resize: "letterbox", Filter: "opencv", PadValue: new(114.0), Scale: 1.0 / 255}},
}

// resolve lays p over the preset that it names.
func (p Preprocess) resolve() (preset, error) {
	if err := p.Check(); err != nil {
		return preset{}, err
	}
	base, known := presets[p.Preset]
	if !known && p.Preset != "" {
		content, err := ReadTextFile(p.Preset)
		if err == nil {
			base, err = parseProcessorConfig(content)
		}
		if err != nil {
			return base, fmt.Errorf("%s: %w", p.Preset, err)
		}
	}
	if p.Resize != "" || p.CropRatio != 0 || p.Size != (Size{}) {
		base.before = Size{}
	}
	base.Preset, p.Preset = p.Preset, ""
	base.Preprocess = p.Over(base.Preprocess)
	return base, nil
}
