package picture

import (
	"bytes"
	"encoding/binary"
)

// Orientation returns the EXIF orientation of an image file, from 1 to 8. It is 1, upright, where none can be read.
func Orientation(file []byte) int {
	switch {
	case bytes.HasPrefix(file, []byte("\xff\xd8")):
		file = jpegEXIF(file[2:])
	case bytes.HasPrefix(file, []byte("\x89PNG\r\n\x1a\n")):
		file = pngEXIF(file[8:])
	case bytes.HasPrefix(file, []byte("RIFF")):
		file = webpEXIF(from(file, 12))
	}
	if value := readDirectory(bytes.TrimPrefix(file, exifPrefix)).short(orientationTag); value >= 1 && value <= 8 {
		return value
	}
	return 1
}

var exifPrefix = []byte("Exif\x00\x00")

// from is data[offset:], or nothing past the end.
func from(data []byte, offset uint64) []byte { return data[min(offset, uint64(len(data))):] }

func jpegEXIF(segments []byte) []byte {
	const app1, startOfScan = 0xe1, 0xda
	for len(segments) > 4 && segments[0] == 0xff && segments[1] != startOfScan {
		if segments[1] == app1 && bytes.HasPrefix(segments[4:], exifPrefix) {
			return segments[4:]
		}
		segments = from(segments, 2+uint64(binary.BigEndian.Uint16(segments[2:])))
	}
	return nil
}

func pngEXIF(chunks []byte) []byte {
	for len(chunks) > 8 {
		if string(chunks[4:8]) == "eXIf" {
			return chunks[8:]
		}
		chunks = from(chunks, 12+uint64(binary.BigEndian.Uint32(chunks)))
	}
	return nil
}

func webpEXIF(chunks []byte) []byte {
	for len(chunks) > 8 {
		if string(chunks[:4]) == "EXIF" {
			return chunks[8:]
		}
		size := uint64(binary.LittleEndian.Uint32(chunks[4:]))
		chunks = from(chunks, 8+size+size%2)
	}
	return nil
}

// Upright returns the picture turned and mirrored as an EXIF orientation says.
func (p *Picture) Upright(orientation int) *Picture {
	if orientation == 1 {
		return p
	}
	transposed := orientation >= 5
	mirrorX := orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8
	mirrorY := orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7
	out := newPicture(p.Width, p.Height, p.Channels)
	if transposed {
		out.Width, out.Height = p.Height, p.Width
	}
	for y := range p.Height {
		row := p.Row(y)
		for x := range p.Width {
			toX, toY := x, y
			if mirrorX {
				toX = p.Width - 1 - x
			}
			if mirrorY {
				toY = p.Height - 1 - y
			}
			if transposed {
				toX, toY = toY, toX
			}
			copy(out.Pix[(toY*out.Width+toX)*p.Channels:], row[x*p.Channels:][:p.Channels])
		}
	}
	return out
}
