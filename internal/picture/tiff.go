package picture

import (
	"encoding/binary"
	"slices"
)

const (
	compressionTag, photometricTag  = 0x103, 0x106
	orientationTag, extraSamplesTag = 0x112, 0x152
	entrySize                       = 12
)

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

// directory is the first directory of TIFF data, which is also what EXIF data is.
type directory struct {
	order   byteOrder
	entries [][]byte
}

// readDirectory returns no entries for anything but TIFF data.
func readDirectory(data []byte) (d directory) {
	switch {
	case len(data) < 8:
		return d
	case string(data[:4]) == "II*\x00":
		d.order = binary.LittleEndian
	case string(data[:4]) == "MM\x00*":
		d.order = binary.BigEndian
	default:
		return d
	}
	start := from(data, uint64(d.order.Uint32(data[4:])))
	for rest := from(start, 2); len(rest) >= entrySize && len(d.entries) < int(d.order.Uint16(start)); rest = rest[entrySize:] {
		d.entries = append(d.entries, rest[:entrySize])
	}
	return d
}

// short returns a tag's 16-bit value, or 0.
func (d directory) short(tag uint16) int {
	for _, entry := range d.entries {
		if d.order.Uint16(entry) == tag {
			return int(d.order.Uint16(entry[8:]))
		}
	}
	return 0
}

func (d *directory) setShort(tag, value uint16) {
	const shortType = 3
	entry := d.order.AppendUint32(d.order.AppendUint16(d.order.AppendUint16(nil, tag), shortType), 1)
	entry = append(d.order.AppendUint16(entry, value), 0, 0)
	d.entries = append(slices.DeleteFunc(d.entries, func(e []byte) bool { return d.order.Uint16(e) == tag }), entry)
	slices.SortStableFunc(d.entries, func(a, b []byte) int { return int(d.order.Uint16(a)) - int(d.order.Uint16(b)) })
}

// isNegativeFax reports a fax-coded TIFF file in which zero is black. The decoder takes zero for white in all of them.
func isNegativeFax(file []byte) bool {
	const group3, group4, blackIsZero = 3, 4, 1
	d := readDirectory(file)
	return slices.Contains([]int{group3, group4}, d.short(compressionTag)) && d.short(photometricTag) == blackIsZero
}

// inksAsChannels returns a CMYK TIFF file relabelled as RGBA, which the decoder knows, and nil for any other file.
func inksAsChannels(file []byte) []byte {
	const rgb, cmyk, plainAlpha = 2, 5, 2
	d := readDirectory(file)
	if d.short(photometricTag) != cmyk {
		return nil
	}
	d.setShort(photometricTag, rgb)
	d.setShort(extraSamplesTag, plainAlpha)
	relabelled := slices.Concat(file, d.order.AppendUint16(nil, uint16(len(d.entries))), slices.Concat(d.entries...), make([]byte, 4))
	d.order.PutUint32(relabelled[4:], uint32(len(file)))
	return relabelled
}
