package audio

import (
	"bytes"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

func tone(hertz float64, rate, length int) []float32 {
	signal := make([]float32, length)
	for i := range signal {
		signal[i] = float32(0.4 * math.Sin(2*math.Pi*hertz*float64(i)/float64(rate)))
	}
	return signal
}

func snr(want, got []float32) float64 {
	var signal, noise float64
	for i, v := range want {
		signal, noise = signal+float64(v*v), noise+float64((v-got[i])*(v-got[i]))
	}
	return 10 * math.Log10(signal/noise)
}

func decode(content []byte) (signal []float32, rate int, err error) {
	r, err := Open(io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))))
	if err != nil {
		return nil, 0, err
	}
	signal, err = r.Decode()
	return signal, r.Rate, err
}

// toneFiles were written by libsndfile. Each holds a tenth of a second of 440 Hz, in two channels at 0.6 and 0.2.
var toneFiles = map[string]struct {
	rate     int
	leastSNR float64
}{"tone.wav": {8000, 80}, "tone.flac": {8000, 80}, "tone.mp3": {22050, 25}, "tone.ogg": {8000, 25}, "tone.opus": {48000, 15}}

func readTestFile(t testing.TB, name string) []byte {
	content, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestEachFormatDecodesToTheMeanOfItsChannels(t *testing.T) {
	const tag = "ID3\x04\x00\x00\x00\x00\x00\x03abc"
	for name, c := range toneFiles {
		for _, before := range []string{"", tag} {
			got, rate, err := decode(append([]byte(before), readTestFile(t, name)...))
			if err != nil || rate != c.rate || len(got) != rate/10 {
				t.Fatalf("%s: %d samples at %d Hz, %v", name, len(got), rate, err)
			}
			if db := snr(tone(440, rate, len(got)), got); !(db >= c.leastSNR) {
				t.Errorf("%s: %.1f dB", name, db)
			}
		}
	}
}

func TestDamageIsAnErrorThatNamesIt(t *testing.T) {
	wav, flac, ogg := readTestFile(t, "tone.wav"), readTestFile(t, "tone.flac"), readTestFile(t, "tone.ogg")
	changed := func(content []byte, at int) []byte {
		content = slices.Clone(content)
		content[at] ^= 0x10
		return content
	}
	for want, content := range map[string][]byte{
		"not a WAV":     []byte("version https://git-lfs.github.com/spec/v1"),
		"no data chunk": wav[:38],
		"is empty":      wav[:44],
		"encoding 0x11": changed(wav, 20),
		"sample rate":   changed(wav, 27),
		"damaged FLAC":  changed(flac, len(flac)-20),
		"checksum":      changed(ogg, len(ogg)-20),
		"cut short":     ogg[:100],
	} {
		if _, _, err := decode(content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for name := range toneFiles {
		f.Add(readTestFile(f, name))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if signal, rate, err := decode(content); err == nil && (len(signal) == 0 || CheckRate(rate) != nil) {
			t.Errorf("%d samples at %d Hz", len(signal), rate)
		}
	})
}

func TestResamplingKeepsTonesInTheBandAndNoOthers(t *testing.T) {
	const to, edge = 16000, 200
	for _, from := range []int{8000, 22050, 48000} {
		got := Resample(tone(3000, from, from/10), from, to)
		if want := tone(3000, to, to/10); len(got) != len(want) || !(snr(want[edge:len(want)-edge], got[edge:]) > 80) {
			t.Errorf("from %d Hz: %d samples, %.1f dB", from, len(got), snr(want[edge:len(want)-edge], got[edge:]))
		}
	}
	if alias := Resample(tone(8100, 48000, 4800), 48000, to); slices.Max(alias[edge:len(alias)-edge]) > 1e-4 {
		t.Errorf("a tone above the band leaves %g", slices.Max(alias[edge:len(alias)-edge]))
	}
}
