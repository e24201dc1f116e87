package audio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/pion/opus"

	"qtool/internal/audio/vorbis"
)

// oggStream is the one logical stream of an Ogg file.
type oggStream struct {
	packets [][]byte
	// end is the position, in samples, that the last page reaches.
	end int
}

func openOgg(file *io.SectionReader) (*Recording, error) {
	content, err := io.ReadAll(from(file, 0))
	if err != nil {
		return nil, err
	}
	stream, err := parseOgg(content)
	switch {
	case err != nil:
		return nil, err
	case len(stream.packets) < 3:
		return nil, errors.New("the Ogg file is cut short")
	case bytes.HasPrefix(stream.packets[0], []byte("OpusHead")):
		return openOpus(stream)
	case bytes.HasPrefix(stream.packets[0], []byte("\x01vorbis")):
		return openVorbis(stream)
	}
	return nil, errors.New("the Ogg file holds neither Vorbis nor Opus; save it as WAV or FLAC")
}

// parseOgg stops at the last whole page, as players do.
func parseOgg(content []byte) (stream oggStream, err error) {
	const headerBytes = 27
	var packet []byte
	for rest := content; len(rest) >= headerBytes && string(rest[:4]) == "OggS"; {
		size := headerBytes + int(rest[headerBytes-1])
		segments := rest[headerBytes:min(size, len(rest))]
		body := rest[headerBytes+len(segments):]
		for _, length := range segments {
			size += int(length)
		}
		switch {
		case size > len(rest):
			return stream, nil
		case oggChecksum(rest[:size]) != little.Uint32(rest[22:]):
			return stream, errors.New("damaged Ogg: a page fails its checksum")
		case !bytes.Equal(rest[14:18], content[14:18]):
			return stream, errors.New("the Ogg file holds more than one stream; save it as WAV or FLAC")
		}
		for _, length := range segments {
			packet, body = append(packet, body[:length]...), body[length:]
			if length < 255 {
				stream.packets, packet = append(stream.packets, packet), nil
			}
		}
		stream.end, rest = max(stream.end, int(little.Uint64(rest[6:]))), rest[size:]
	}
	return stream, nil
}

// oggChecksum is a CRC-32 that takes the high bit first, unlike hash/crc32, and takes its own field for zeros.
func oggChecksum(page []byte) (sum uint32) {
	for i, b := range page {
		if i < 22 || i >= 26 {
			sum ^= uint32(b) << 24
		}
		for range 8 {
			sum = sum<<1 ^ 0x04c11db7*(sum>>31)
		}
	}
	return sum
}

func openOpus(stream oggStream) (*Recording, error) {
	// Opus counts at this rate whatever was recorded, and a packet lasts up to 120 ms.
	const rate, longestPacket = 48000, 5760
	head := stream.packets[0]
	if len(head) < 19 || head[9] != 1 && head[9] != 2 {
		return nil, errors.New("only Opus of one or two channels is supported; save it as WAV or FLAC")
	}
	skip, decibels := int(little.Uint16(head[10:])), float64(int16(little.Uint16(head[16:])))/256
	decode := func() ([]float32, error) {
		decoder, err := opus.NewDecoderWithOutput(rate, 1)
		if err != nil {
			return nil, err
		}
		var signal []float32
		pcm, gain := make([]float32, longestPacket), float32(math.Pow(10, decibels/20))
		for _, packet := range stream.packets[2:] {
			n, err := decoder.DecodeToFloat32(packet, pcm)
			if err != nil {
				return nil, fmt.Errorf("damaged Opus: %w", err)
			}
			for _, v := range pcm[:n] {
				signal = append(signal, gain*v)
			}
			if len(signal) >= stream.end {
				break
			}
		}
		return signal[min(skip, len(signal)):], nil
	}
	return &Recording{Rate: rate, Length: stream.end - skip, decode: decode}, nil
}

func openVorbis(stream oggStream) (*Recording, error) {
	decoder, err := vorbis.NewDecoder(stream.packets[0], stream.packets[2])
	if err != nil {
		return nil, err
	}
	decode := func() ([]float32, error) { return decoder.Mono(stream.packets[3:], stream.end), nil }
	return &Recording{Rate: decoder.Rate, Length: stream.end, decode: decode}, nil
}
