package audio

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/mewkiz/flac"
)

func openFLAC(file *io.SectionReader) (*Recording, error) {
	stream, err := flac.New(from(file, 0))
	if err != nil {
		return nil, fmt.Errorf("damaged FLAC: %w", err)
	}
	r := &Recording{Rate: int(stream.Info.SampleRate), Length: int(stream.Info.NSamples)}
	r.decode = func() ([]float32, error) { return decodeFLAC(file, r.Length) }
	if r.Length > 0 {
		return r, nil
	}
	// A program that writes to a pipe leaves the length out.
	signal, err := decodeFLAC(file, MaxLength+1)
	r.Length = len(signal)
	return r, err
}

// decodeFLAC stops at length samples, since tags may follow them.
func decodeFLAC(file *io.SectionReader, length int) ([]float32, error) {
	stream, err := flac.New(from(file, 0))
	if err != nil {
		return nil, err
	}
	var signal []float32
	for len(signal) < length {
		frame, err := stream.ParseNext()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("damaged FLAC: %w", err)
		}
		scale := math.Ldexp(1, 1-int(stream.Info.BitsPerSample)) / float64(len(frame.Subframes))
		for i := range int(frame.BlockSize) {
			var sum int64
			for _, channel := range frame.Subframes {
				sum += int64(channel.Samples[i])
			}
			signal = append(signal, float32(float64(sum)*scale))
		}
	}
	return signal, nil
}
