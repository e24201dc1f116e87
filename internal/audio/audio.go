// Package audio decodes recordings, resamples them, and makes the features that speech models take.
package audio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

const (
	// The bounds on a sample rate, in hertz, also bound the resampler's work.
	minRate, maxRate = 1000, 768000
	// MaxLength is the most samples that one channel may have: three hours at 48 kHz, or 2 GiB of floats.
	MaxLength = 1 << 29
)

// Recording is a file whose header has been read.
type Recording struct {
	// Rate is in hertz, and Length counts the samples of one channel.
	Rate, Length int
	// decode returns the mean of the channels.
	decode func() ([]float32, error)
}

// Open reads as much of a WAV, FLAC, MP3 or Ogg file as it takes to know its length. The content tells the format.
func Open(file *io.SectionReader) (r *Recording, err error) {
	defer recoverInto(&err)
	file = withoutID3(file)
	var start [12]byte
	_, _ = file.ReadAt(start[:], 0) // A short file matches no format.
	switch magic := string(start[:4]); {
	case string(start[8:]) == "WAVE" && (magic == "RIFF" || magic == "RF64"):
		r, err = openWAV(file)
	case magic == "fLaC":
		r, err = openFLAC(file)
	case magic == "OggS":
		r, err = openOgg(file)
	default:
		r, err = openMP3(file)
	}
	switch {
	case err != nil:
		return nil, err
	case r.Length <= 0:
		return nil, errors.New("the recording is empty")
	case r.Length > MaxLength:
		return nil, ErrTooLong
	}
	return r, CheckRate(r.Rate)
}

var (
	errUnknownFormat = errors.New("not a WAV, FLAC, MP3 or Ogg file")
	// ErrTooLong is for a recording of over MaxLength samples.
	ErrTooLong = fmt.Errorf("over the limit of %d samples; cut the recording into parts", MaxLength)
)

// CheckRate refuses a sample rate that no recording has.
func CheckRate(rate int) error {
	if rate < minRate || rate > maxRate {
		return fmt.Errorf("the sample rate %d is not from %d to %d Hz", rate, minRate, maxRate)
	}
	return nil
}

// Decode returns Length samples from -1 to 1: the mean of the channels. The file must still be open.
func (r *Recording) Decode() (signal []float32, err error) {
	defer recoverInto(&err)
	if signal, err = r.decode(); err != nil {
		return nil, err
	}
	if len(signal) < r.Length {
		return nil, fmt.Errorf("the recording is cut short: it holds %d of its %d samples", len(signal), r.Length)
	}
	return signal[:r.Length], nil
}

// recoverInto makes an error of a decoder's panic on a damaged file.
func recoverInto(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("cannot be decoded: %v", r)
	}
}

// withoutID3 passes over the tags that taggers put in front of MP3, and sometimes of FLAC.
func withoutID3(file *io.SectionReader) *io.SectionReader {
	var head [10]byte
	for offset := int64(0); ; {
		if _, err := file.ReadAt(head[:], offset); err != nil || !bytes.HasPrefix(head[:], []byte("ID3")) {
			return from(file, offset)
		}
		var size int64
		for _, b := range head[6:] {
			size = size<<7 | int64(b&0x7f)
		}
		offset += size + int64(len(head))
	}
}

// from returns a reader of its own for the rest of a file.
func from(file *io.SectionReader, offset int64) *io.SectionReader {
	return io.NewSectionReader(file, offset, max(file.Size()-offset, 0))
}
