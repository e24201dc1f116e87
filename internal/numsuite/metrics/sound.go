package metrics

import (
	"fmt"
	"slices"

	"qtool/internal/audio"
	"qtool/internal/kernels"
)

// Sound compares two waveforms as they are heard. Their SQNR cannot, since phase and timing decide it.
type Sound struct {
	// Distance is the mean over samples of the spectral distance, in decibels: see audio.Levels.
	Distance float64 `json:"spectral_distance_db"`
	// LengthChange is the sum of the differences in length, in percent of the reference's length.
	LengthChange float64 `json:"length_change_percent"`
}

// The lines for sound. Two takes of one voice are about 1.6 dB and 2% apart. Rounding speech to 8 bits, which leaves
// a hiss, gives 3.5 dB. White noise at 20 dB gives over 6 dB, and another sentence about as much.
const (
	goodDistance, poorDistance         = 2.5, 5.0
	goodLengthChange, poorLengthChange = 10.0, 25.0
)

func (s *Sound) String() string {
	if s.LengthChange == 0 {
		return fmt.Sprintf("spectral distance %.2f dB", s.Distance)
	}
	return fmt.Sprintf("spectral distance %.2f dB (lengths %.1f%% apart)", s.Distance, s.LengthChange)
}

func (s *Sound) grade() Grade {
	poor := s.Distance > poorDistance || s.LengthChange > poorLengthChange
	return grade(poor, s.Distance <= goodDistance && s.LengthChange <= goodLengthChange)
}

// quality is the SQNR of amplitudes that are off by the distance.
func (s *Sound) quality() float64 {
	relative := s.Distance / audio.DecibelsPerNeper
	return Decibels(1, relative*relative)
}

// soundTally sums a waveform's figures over samples.
type soundTally struct {
	samples, length, lengthChange int
	distance                      float64
}

// hear compares one sample's waveforms, and returns the function that adds them to the totals. The rows and channels
// of each are taken one after another. For the figures that go sample by sample, silence follows the shorter.
func (t *outputTally) hear(sample int, want, got []float32) func() {
	levels := audio.LevelsOf(want)
	distance := levels.Distance(levels.Beside(got))
	change := len(want) - len(got)
	var d kernels.Differences
	d.Compare(slices.Concat(want, make([]float32, max(-change, 0))), slices.Concat(got, make([]float32, max(change, 0))))
	return func() {
		t.poorest.add(&Sample{Index: sample, SQNR: (&Sound{Distance: distance}).quality()})
		t.Add(sample, d)
		t.unpadded.Add(d)
		t.sound.samples++
		t.sound.length += len(want)
		t.sound.lengthChange += max(change, -change)
		t.sound.distance += distance
	}
}

// result is nil when no sound was heard.
func (t *soundTally) result() *Sound {
	if t.samples == 0 {
		return nil
	}
	return &Sound{Distance: t.distance / float64(t.samples), LengthChange: 100 * float64(t.lengthChange) / float64(t.length)}
}
