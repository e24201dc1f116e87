package audio

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

var little = binary.LittleEndian

// The codes of WAV's encodings.
const (
	wavInteger    = 1
	wavFloat      = 3
	wavALaw       = 6
	wavMuLaw      = 7
	wavExtensible = 0xfffe
)

// wavFormat is the start of a "fmt " chunk.
type wavFormat struct {
	Encoding, Channels uint16
	Rate, _            uint32
	FrameBytes, _      uint16
}

func openWAV(file *io.SectionReader) (*Recording, error) {
	var format wavFormat
	var head [8]byte
	for offset := int64(12); ; {
		if _, err := file.ReadAt(head[:], offset); err != nil {
			return nil, errors.New("the WAV file has no data chunk")
		}
		body, size := from(file, offset+8), int64(little.Uint32(head[4:]))
		switch string(head[:4]) {
		case "fmt ":
			if err := format.read(body); err != nil {
				return nil, errors.New("the WAV file's header is cut short")
			}
		case "data":
			// A program that writes to a pipe cannot go back to state the size, and RF64 states it elsewhere.
			if size > 0 && size < body.Size() {
				body = io.NewSectionReader(body, 0, size)
			}
			return format.open(body)
		}
		offset += 8 + size + size%2
	}
}

func (f *wavFormat) read(chunk *io.SectionReader) error {
	if err := binary.Read(chunk, little, f); err != nil || f.Encoding != wavExtensible {
		return err
	}
	const subformatOffset = 24
	return binary.Read(from(chunk, subformatOffset), little, &f.Encoding)
}

func (f *wavFormat) open(data *io.SectionReader) (*Recording, error) {
	if f.Channels == 0 || f.FrameBytes == 0 {
		return nil, errors.New("the WAV file does not state its format ahead of its data")
	}
	width := int(f.FrameBytes / f.Channels)
	value := wavSample(f.Encoding, width)
	if value == nil || f.FrameBytes%f.Channels != 0 {
		return nil, fmt.Errorf("WAV encoding %#x with %d bytes a frame is not supported; save it as PCM", f.Encoding, f.FrameBytes)
	}
	r := &Recording{Rate: int(f.Rate), Length: int(data.Size() / int64(f.FrameBytes))}
	r.decode = func() ([]float32, error) {
		in, frame := bufio.NewReader(from(data, 0)), make([]byte, f.FrameBytes)
		signal := make([]float32, r.Length)
		for i := range signal {
			if _, err := io.ReadFull(in, frame); err != nil {
				return nil, err
			}
			var sum float64
			for sample := range slices.Chunk(frame, width) {
				sum += value(sample)
			}
			signal[i] = float32(sum / float64(f.Channels))
		}
		return signal, nil
	}
	return r, nil
}

// wavSample returns the function that reads one sample of width bytes, or nil.
func wavSample(encoding uint16, width int) func([]byte) float64 {
	switch {
	case encoding == wavInteger && width == 1:
		return func(b []byte) float64 { return float64(b[0])/128 - 1 }
	case encoding == wavInteger && width >= 2 && width <= 4:
		return signedSample
	case encoding == wavFloat && width == 4:
		return func(b []byte) float64 { return float64(math.Float32frombits(little.Uint32(b))) }
	case encoding == wavFloat && width == 8:
		return func(b []byte) float64 { return math.Float64frombits(little.Uint64(b)) }
	case encoding == wavALaw && width == 1:
		return aLawSample
	case encoding == wavMuLaw && width == 1:
		return muLawSample
	}
	return nil
}

// signedSample needs no count of valid bits, because those are the high ones.
func signedSample(b []byte) float64 {
	var word [4]byte
	copy(word[4-len(b):], b)
	return float64(int32(little.Uint32(word[:]))) / (1 << 31)
}

// aLawSample and muLawSample expand G.711's codes, which are a sign, 3 bits of exponent and 4 of mantissa.
func aLawSample(b []byte) float64 {
	code := int(b[0] ^ 0x55)
	size := code&15<<4 + 8
	if exponent := code >> 4 & 7; exponent > 0 {
		size = (size + 256) << (exponent - 1)
	}
	return math.Copysign(float64(size)/(1<<15), float64(code-128))
}

func muLawSample(b []byte) float64 {
	const bias = 132
	code := int(^b[0])
	size := (code&15<<3+bias)<<(code>>4&7) - bias
	return math.Copysign(float64(size)/(1<<15), float64(127-code))
}
