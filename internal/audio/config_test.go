package audio

import (
	"math"
	"slices"
	"strings"
	"testing"
)

// The values are held to those of Transformers in interop/tests/test_audio.py.
func TestEachFamilyShapesASecondOfSound(t *testing.T) {
	for family, c := range map[string]struct {
		shape         []int
		heard, window int
	}{
		"Wav2Vec2":    {[]int{16000}, 16000, 0},
		"Whisper":     {[]int{80, 3000}, 100, 480000},
		"AST":         {[]int{1024, 128}, 98, 164080},
		"Speech2Text": {[]int{98, 80}, 98, 0},
		"SeamlessM4T": {[]int{49, 160}, 49, 0},
	} {
		e, err := ParseConfig([]byte(`{"feature_extractor_type": "` + family + `FeatureExtractor"}`))
		if err != nil {
			t.Fatal(err)
		}
		f := e.Extract(tone(440, e.Rate, e.Rate), e.Rate)
		if !slices.Equal(f.Shape, c.shape) || f.Heard != c.heard || e.Window != c.window {
			t.Errorf("%s: shape %v, %d steps heard, a window of %d", family, f.Shape, f.Heard, e.Window)
		}
		if long := e.Extract(tone(440, e.Rate, e.Rate), 2*e.Rate); long.Heard != f.Heard || !slices.Equal(long.Values[:len(f.Values)], f.Values) {
			t.Errorf("%s: padding changes the features, or counts among the %d steps heard", family, long.Heard)
		}
		if last := e.Extract([]float32{0.5}, 1); last.Heard == 0 || slices.ContainsFunc(last.Values, func(v float32) bool { return math.IsNaN(float64(v)) }) {
			t.Errorf("%s: a chunk of one sample has %d steps heard, or NaN", family, last.Heard)
		}
	}
}

func TestSettingsThatCannotBeFollowedAreRefusedByName(t *testing.T) {
	const whisper = `{"feature_extractor_type": "WhisperFeatureExtractor", `
	for content, want := range map[string]string{
		`{"do_resize": true}`:                                "no feature_extractor_type",
		`{"feature_extractor_type": "ClapFeatureExtractor"}`: `"ClapFeatureExtractor" is not supported`,
		whisper + `"dither": 0.1}`:                           "dither 0.1",
		whisper + `"hop_length": 0}`:                         "hop_length 0",
		whisper + `"sampling_rate": 16}`:                     "sampling_rate",
	} {
		if _, err := ParseConfig([]byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
