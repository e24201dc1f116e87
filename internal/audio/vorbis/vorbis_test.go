package vorbis

import (
	"math"
	"slices"
	"testing"
)

// Whole files are decoded in the tests of package audio, and against libsndfile in interop/tests/test_audio.py.

func TestEachEntryGetsTheLowestFreeCodeOfItsLength(t *testing.T) {
	book, header := &codebook{}, &bitReader{}
	book.plant(header, []int{2, 4, 4, 4, 4, 2, 3, 3})
	for want, code := range []string{"00", "0100", "0101", "0110", "0111", "10", "110", "111"} {
		r := &bitReader{data: []byte{0}}
		for i, bit := range code {
			r.data[0] |= byte(bit-'0') << i
		}
		if got := book.entry(r); got != want || r.position != len(code) {
			t.Errorf("%s is entry %d after %d bits, want %d", code, got, r.position, want)
		}
	}
	if book.plant(header, []int{1, 1, 1}); header.err == nil {
		t.Error("three codes of one bit were accepted")
	}
}

func TestTheInverseTransformEqualsItsDefinition(t *testing.T) {
	const size = 64
	spectrum := make([]float64, size/2)
	for k := range spectrum {
		spectrum[k] = math.Sin(float64(k * k))
	}
	for i, got := range newTransform(size).invert(slices.Clone(spectrum)) {
		var want float64
		for k, v := range spectrum {
			want += v * math.Cos(math.Pi/(2*size)*float64((2*i+1+size/2)*(2*k+1)))
		}
		if math.Abs(got-want) > 1e-9 {
			t.Fatalf("sample %d is %g, want %g", i, got, want)
		}
	}
}

func TestAHeaderThatIsCutShortIsAnError(t *testing.T) {
	identification := []byte("\x01vorbis\x00\x00\x00\x00\x01\x40\x1f\x00\x00" + "the bitrates" + "\xb8\x01")
	for _, packets := range [][2][]byte{{identification[:10], nil}, {identification, []byte("\x05vorbis\x00BC")}} {
		if _, err := NewDecoder(packets[0], packets[1]); err == nil || err.Error() != errEnd.Error() {
			t.Errorf("got %v", err)
		}
	}
}
