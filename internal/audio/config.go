package audio

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qtool/internal/text"
)

// config is the preprocessor_config.json of a Hugging Face feature extractor.
type config struct {
	Type        string  `json:"feature_extractor_type"`
	Rate        int     `json:"sampling_rate"`
	FeatureSize int     `json:"feature_size"`
	Padding     float32 `json:"padding_value"`
	PaddingSide string  `json:"padding_side"`
	Normalise   bool    `json:"do_normalize"`
	Dither      float64 `json:"dither"`

	Seconds int `json:"chunk_length"`
	FFTSize int `json:"n_fft"`
	Hop     int `json:"hop_length"`

	Bands              int     `json:"num_mel_bins"`
	MaxFrames          int     `json:"max_length"`
	Mean               float32 `json:"mean"`
	Std                float32 `json:"std"`
	NormaliseBands     bool    `json:"do_ceptral_normalize"`
	NormaliseMeans     bool    `json:"normalize_means"`
	NormaliseVariances bool    `json:"normalize_vars"`
	Stride             int     `json:"stride"`
}

// family is a class of feature extractor.
type family struct {
	// defaults holds what Transformers takes for a key that the file leaves out, where that is not what all share.
	defaults string
	build    func(*config) *Extractor
	kaldi    bool
}

const (
	waveformType = "Wav2Vec2FeatureExtractor"
	whisperType  = "WhisperFeatureExtractor"
)

var families = map[string]family{
	waveformType: {defaults: `{"feature_size": 1}`, build: func(c *config) *Extractor { return waveform(c.Rate, c.Normalise, c.Padding) }},
	whisperType:  {defaults: `{}`, build: (*config).whisper},

	"ASTFeatureExtractor":         {defaults: `{"num_mel_bins": 128}`, build: (*config).spectrogramTransformer, kaldi: true},
	"Speech2TextFeatureExtractor": {defaults: `{}`, build: (*config).speechToText, kaldi: true},
	"SeamlessM4TFeatureExtractor": {defaults: `{}`, build: (*config).seamless, kaldi: true},
}

var sharedDefaults = config{
	Rate: 16000, FeatureSize: 80, PaddingSide: "right", Normalise: true,
	Seconds: 30, FFTSize: 400, Hop: 160,
	Bands: 80, MaxFrames: 1024, Mean: -4.2677393, Std: 4.5689974, NormaliseBands: true, NormaliseMeans: true, NormaliseVariances: true, Stride: 2,
}

const unsupported = " is not supported; compute the features in Python, and save them as .npz"

// ParseConfig returns the extractor that a preprocessor_config.json describes.
func ParseConfig(content []byte) (*Extractor, error) {
	var stated config
	if err := text.DecodeJSON(content, &stated); err != nil {
		return nil, err
	}
	name := stated.Type
	// The first wav2vec2 models name no class.
	if name == "" && stated.FeatureSize == 1 && stated.Rate != 0 && stated.Bands == 0 && stated.Hop == 0 {
		name = waveformType
	}
	f, known := families[name]
	switch {
	case name == "":
		return nil, errors.New("not the settings of an audio feature extractor: no feature_extractor_type")
	case !known:
		return nil, fmt.Errorf("feature_extractor_type %q%s. Supported are %s", name, unsupported, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
	}
	c := sharedDefaults
	if err := cmp.Or(text.DecodeJSON([]byte(f.defaults), &c), text.DecodeJSON(content, &c)); err != nil {
		return nil, err
	}
	c.Type = name
	if err := c.check(f); err != nil {
		return nil, err
	}
	return f.build(&c), nil
}

func (c *config) check(f family) error {
	if err := CheckRate(c.Rate); err != nil {
		return fmt.Errorf("sampling_rate: %w", err)
	}
	within := func(v, least, most int) bool { return v >= least && v <= most }
	// The upper bounds are far beyond any model's, and keep a sample's features within memory.
	for _, setting := range []struct {
		key   string
		value any
		fine  bool
	}{
		{"sampling_rate", c.Rate, !f.kaldi || c.Rate == kaldiRate},
		{"feature_size", c.FeatureSize, within(c.FeatureSize, 1, 512) && (c.Type != waveformType || c.FeatureSize == 1)},
		{"padding_side", c.PaddingSide, c.PaddingSide == "right"},
		{"dither", c.Dither, c.Dither == 0},
		{"chunk_length", c.Seconds, within(c.Seconds, 1, 600)},
		{"n_fft", c.FFTSize, within(c.FFTSize, 2, min(c.Rate, 1<<14))},
		{"hop_length", c.Hop, within(c.Hop, c.Rate/1000, c.Rate/2)},
		{"num_mel_bins", c.Bands, within(c.Bands, 1, 512)},
		{"max_length", c.MaxFrames, !f.kaldi || within(c.MaxFrames, 2, 1<<16)},
		{"std", c.Std, c.Std != 0},
		{"stride", c.Stride, within(c.Stride, 1, 2)},
	} {
		if !setting.fine {
			return fmt.Errorf("%s %v%s", setting.key, setting.value, unsupported)
		}
	}
	return nil
}
