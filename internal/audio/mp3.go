package audio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hajimehoshi/go-mp3"
)

// mp3Frame is a frame of MPEG Layer III: a header of 4 bytes, perhaps a checksum, side information and main data.
type mp3Frame []byte

// The values of a header's version field.
const mpeg25, mpeg2, mpeg1 = 0, 2, 3

func (f mp3Frame) version() int { return int(f[1] >> 3 & 3) }

func (f mp3Frame) rate() int {
	return [4]int{44100, 48000, 32000}[f[2]>>2&3] >> [4]int{mpeg25: 2, mpeg2: 1}[f.version()]
}

// samples is the number that the frame holds for each channel.
func (f mp3Frame) samples() int {
	if f.version() == mpeg1 {
		return 1152
	}
	return 576
}

// size returns the bytes of the frame that starts f, or 0 if none does.
func (f mp3Frame) size() int {
	if len(f) < 4 || f[0] != 0xff || f[1]&0xe6 != 0xe2 || f.version() == 1 || f.rate() == 0 {
		return 0
	}
	kilobits := [16]int{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160}[f[2]>>4]
	if f.version() == mpeg1 {
		kilobits = [16]int{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}[f[2]>>4]
	}
	if kilobits == 0 {
		return 0
	}
	return f.samples()*kilobits*125/f.rate() + int(f[2]>>1&1)
}

// parts returns the frame's side information and its main data.
func (f mp3Frame) parts() (side, main []byte) {
	sizes := [2]int{17, 9}
	if f.version() == mpeg1 {
		sizes = [2]int{32, 17}
	}
	size := sizes[0]
	if mono := f[3]>>6 == 3; mono {
		size = sizes[1]
	}
	body := f[6-2*int(f[1]&1):]
	return body[:size], body[size:]
}

// mp3Frames passes over whatever lies between and after the frames, such as tags.
func mp3Frames(content []byte) (frames []mp3Frame) {
	// inStep says that a frame ended here. Elsewhere, bytes are taken for a frame only if another follows.
	for inStep := false; len(content) > 0; {
		f := mp3Frame(content)
		size := f.size()
		inStep = size > 0 && size <= len(f) && (inStep || f[size:].size() > 0 && f[size:].rate() == f.rate())
		if inStep {
			frames, content = append(frames, f[:size]), content[size:]
		} else {
			content = content[1:]
		}
	}
	return frames
}

// decoderDelay is the number of samples by which every MP3 decoder lags.
const decoderDelay = 529

// encoderGaps reports whether the frame holds facts about the file in place of sound. With those come the numbers
// of samples to drop at the start and at the end.
func (f mp3Frame) encoderGaps() (start, end int, found bool) {
	_, tag := f.parts()
	if len(tag) < 8 || string(tag[:4]) != "Xing" && string(tag[:4]) != "Info" {
		return 0, 0, false
	}
	// Flags say which of four fields come first. The encoder's name follows, and the gaps 21 bytes on.
	offset := 8
	for flag, size := range [4]int{4, 4, 100, 4} {
		offset += size * int(tag[7]>>flag&1)
	}
	if len(tag) < offset+24 || tag[offset] == 0 {
		return 0, 0, true
	}
	gaps := tag[offset+21:]
	start, end = int(gaps[0])<<4|int(gaps[1]>>4), int(gaps[1]&15)<<8|int(gaps[2])
	return start + decoderDelay, max(end-decoderDelay, 0), true
}

func openMP3(file *io.SectionReader) (*Recording, error) {
	content, err := io.ReadAll(from(file, 0))
	if err != nil {
		return nil, err
	}
	frames := mp3Frames(content)
	// Any long file holds a few runs of bytes that look like frames.
	if len(frames) == 0 || len(slices.Concat(frames...)) < len(content)/10 {
		return nil, errUnknownFormat
	}
	first := frames[0]
	switch {
	case slices.ContainsFunc(frames, func(f mp3Frame) bool { return f.rate() != first.rate() }):
		return nil, errors.New("the MP3 file changes its sample rate; save it as WAV or FLAC")
	case first.rate() == 8000:
		return nil, errors.New("MP3 at 8000 Hz is not supported; save it as WAV or FLAC")
	}
	start, end, tagged := first.encoderGaps()
	if tagged {
		frames = frames[1:]
	}
	decode := func() ([]float32, error) {
		signal, err := decodeMP3(frames)
		if err != nil {
			return nil, fmt.Errorf("damaged MP3: %w", err)
		}
		return signal[min(start, len(signal)):], nil
	}
	return &Recording{Rate: first.rate(), Length: len(frames)*first.samples() - start - end, decode: decode}, nil
}

func decodeMP3(frames []mp3Frame) ([]float32, error) {
	if frames[0].version() != mpeg1 {
		frames = repacked(frames)
	}
	decoder, err := mp3.NewDecoder(bytes.NewBuffer(slices.Concat(frames...)))
	if err != nil {
		return nil, err
	}
	// It always gives two channels of 16 bits.
	pcm := make([]byte, 4*frames[0].samples())
	var signal []float32
	for range frames {
		if _, err := io.ReadFull(decoder, pcm); err != nil {
			return nil, err
		}
		for pair := range slices.Chunk(pcm, 4) {
			signal = append(signal, float32(signedSample(pair[:2])+signedSample(pair[2:]))/2)
		}
	}
	return signal, nil
}

// repacked moves the contents of MPEG-2 or 2.5 frames, unchanged, into unpadded MPEG-2 frames of the highest bit
// rate. The decoder takes many padded frames to be a byte short, and refuses MPEG-2.5, whose frequency bands at
// 11,025 and 12,000 Hz are those of MPEG-2 at 16,000 Hz.
func repacked(frames []mp3Frame) []mp3Frame {
	// A frame's data may start up to 255 bytes back, in the frames before it. The first byte of side information says where.
	const reservoir = 255
	var data []byte
	var starts []int
	for _, f := range frames {
		side, main := f.parts()
		starts, data = append(starts, max(len(data)-int(side[0]), 0)), append(data, main...)
	}
	starts = append(starts, len(data))

	out, slots := make([]mp3Frame, len(frames)), make([]int, len(frames)+1)
	var moved []byte
	for i, f := range frames {
		rateBits := f[2] & 0x0c
		if f.version() == mpeg25 {
			rateBits = 0x08
		}
		side, _ := f.parts()
		out[i] = append(mp3Frame{0xff, 0xf3, 0xe0 | rateBits, f[3]}, side...)
		slots[i+1] = slots[i] + out[i].size() - len(out[i])
		start := min(max(len(moved), slots[i]-reservoir), slots[i])
		out[i][4] = byte(slots[i] - start)
		moved = append(resized(moved, start), data[starts[i]:max(starts[i], starts[i+1])]...)
	}
	moved = resized(moved, slots[len(frames)])
	for i := range out {
		out[i] = append(out[i], moved[slots[i]:slots[i+1]]...)
	}
	return out
}

// resized cuts b to a length, or adds zeros.
func resized(b []byte, length int) []byte {
	return append(b, make([]byte, max(length-len(b), 0))...)[:length]
}
