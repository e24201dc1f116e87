package picture

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// The JPEG markers that matter here.
const (
	progressiveFrame = 0xc2
	huffmanTables    = 0xc4
	firstRestart     = 0xd0
	lastRestart      = 0xd7
	startOfScan      = 0xda
	restartInterval  = 0xdd
)

// withoutRestarts returns a progressive JPEG with the restart markers taken out of its scans of one component, or nil
// for any other file. Package jpeg counts such a scan's intervals wrongly when the colours are subsampled.
func withoutRestarts(file []byte) []byte {
	if !bytes.HasPrefix(file, []byte{0xff, 0xd8}) {
		return nil
	}
	var j progressive
	var out []byte
	copied := 0
	for at := 2; at+4 <= len(file) && file[at] == 0xff; {
		marker, end := file[at+1], at+2+int(binary.BigEndian.Uint16(file[at+2:]))
		if marker == 0xff {
			at++
			continue
		}
		if end < at+4 || end > len(file) {
			break
		}
		body := file[at+4 : end]
		j.read(marker, body)
		if marker == startOfScan {
			if j.components == nil {
				return nil
			}
			intervals, size := splitScan(file[end:])
			if joined := j.join(body, intervals); joined != nil {
				out = slices.Concat(out, file[copied:at], intervalSegment(0), file[at:end], joined, intervalSegment(j.interval))
				copied = end + size
			}
			end += size
		}
		at = end
	}
	if out == nil {
		return nil
	}
	return append(out, file[copied:]...)
}

func intervalSegment(blocks int) []byte {
	return []byte{0xff, restartInterval, 0, 4, byte(blocks >> 8), byte(blocks)}
}

// splitScan returns the bytes between a scan's restart markers, unstuffed, and the scan's size in the file.
func splitScan(data []byte) (intervals [][]byte, size int) {
	var current []byte
	for ; size+1 < len(data); size++ {
		switch next := data[size+1]; {
		case data[size] != 0xff:
			current = append(current, data[size])
		case next == 0xff:
		case next == 0:
			current = append(current, 0xff)
			size++
		case next >= firstRestart && next <= lastRestart:
			intervals, current = append(intervals, current), nil
			size++
		default:
			return append(intervals, current), size
		}
	}
	return nil, size
}

// progressive is what must be known of a file to tell where each interval's last code ends.
type progressive struct {
	interval int
	// components holds, for each block, a bit for each coefficient that is not zero so far. It is nil for a component
	// with one block in a coding unit, which package jpeg reads rightly.
	components map[byte][]uint64
	// codes holds each AC table's symbols, by their code with a 1 before it.
	codes map[byte]map[uint32]byte
}

func (j *progressive) read(marker byte, body []byte) {
	switch {
	case marker == restartInterval && len(body) == 2:
		j.interval = int(binary.BigEndian.Uint16(body))
	case marker == progressiveFrame && len(body) >= 6 && len(body) <= 6+3*4 && len(body) == 6+3*int(body[5]):
		j.readFrame(int(binary.BigEndian.Uint16(body[3:])), int(binary.BigEndian.Uint16(body[1:])), body[6:])
	case marker == huffmanTables:
		j.readTables(body)
	}
}

func (j *progressive) readFrame(width, height int, components []byte) {
	mostAcross, mostDown := 1, 1
	for c := range slices.Chunk(components, 3) {
		mostAcross, mostDown = max(mostAcross, int(c[1]>>4)), max(mostDown, int(c[1]&15))
	}
	j.components = map[byte][]uint64{}
	for c := range slices.Chunk(components, 3) {
		if across, down := int(c[1]>>4), int(c[1]&15); across*down > 1 && CheckSize(width, height) == nil {
			columns, rows := (width*across+8*mostAcross-1)/(8*mostAcross), (height*down+8*mostDown-1)/(8*mostDown)
			j.components[c[0]] = make([]uint64, columns*rows)
		}
	}
}

func (j *progressive) readTables(body []byte) {
	if j.codes == nil {
		j.codes = map[byte]map[uint32]byte{}
	}
	for len(body) >= 17 {
		table, counts, code := map[uint32]byte{}, body[1:17], uint32(1)
		j.codes[body[0]], body = table, body[17:]
		for _, count := range counts {
			code <<= 1
			for range min(int(count), len(body)) {
				table[code], body = body[0], body[1:]
				code++
			}
		}
	}
}

// join returns a scan's intervals as one, or nil if it needs no joining or cannot be joined. A first scan of DC
// coefficients cannot, since each interval starts its differences afresh.
func (j *progressive) join(header []byte, intervals [][]byte) []byte {
	if len(header) != 6 || j.interval == 0 {
		return nil
	}
	blocks := j.components[header[1]]
	s := scan{codes: j.codes[0x10|header[2]&15], first: int(header[3]), last: int(header[4]), refines: header[5]>>4 != 0}
	if blocks == nil || s.last > 63 || s.first == 0 && !s.refines || len(intervals) != (len(blocks)+j.interval-1)/j.interval {
		return nil
	}
	for i, interval := range intervals {
		s.in, s.read, s.emptyBlocks = interval, 0, 0
		for b := i * j.interval; b < min((i+1)*j.interval, len(blocks)); b++ {
			s.block(&blocks[b])
		}
		if s.broken || s.emptyBlocks > 0 {
			return nil
		}
	}
	return bytes.ReplaceAll(s.out, []byte{0xff}, []byte{0xff, 0})
}

// scan copies the bits that it reads, and so drops those that pad an interval.
type scan struct {
	codes       map[uint32]byte
	first, last int
	refines     bool

	in, out       []byte
	read, written int
	// emptyBlocks counts those to come that have no new coefficient.
	emptyBlocks int
	broken      bool
}

func (s *scan) bits(count int) (value uint32) {
	if s.read+count > 8*len(s.in) {
		s.broken = true
		return 0
	}
	for range count {
		bit := s.in[s.read/8] >> (7 - s.read%8) & 1
		if s.written%8 == 0 {
			s.out = append(s.out, 0)
		}
		s.out[s.written/8] |= bit << (7 - s.written%8)
		s.read++
		s.written++
		value = value<<1 | uint32(bit)
	}
	return value
}

// symbol returns how many zeros come before the next coefficient, and how many bits that has.
func (s *scan) symbol() (zeros, size int) {
	for code := uint32(1); code < 1<<16 && !s.broken; {
		code = code<<1 | s.bits(1)
		if symbol, found := s.codes[code]; found {
			return int(symbol >> 4), int(symbol & 15)
		}
	}
	s.broken = true
	return 0, 0
}

// block reads one block's part of the scan, as in annex G of ITU-T T.81.
func (s *scan) block(nonzero *uint64) {
	if s.first == 0 {
		s.bits(1)
		return
	}
	k := s.first
	for ; k <= s.last && s.emptyBlocks == 0; k++ {
		zeros, size := s.symbol()
		if size == 0 && zeros < 15 {
			s.emptyBlocks = 1<<zeros + int(s.bits(zeros))
			break
		}
		s.bits(size)
		k = s.skip(*nonzero, k, zeros)
		if size > 0 {
			*nonzero |= 1 << k
		}
	}
	if s.emptyBlocks > 0 {
		s.emptyBlocks--
		s.skip(*nonzero, k, 64)
	}
}

// skip returns the place of the zero that follows so many others from k on. A refining scan has a bit for each
// coefficient on the way.
func (s *scan) skip(nonzero uint64, k, zeros int) int {
	for ; k <= s.last; k++ {
		switch {
		case s.refines && nonzero>>k&1 != 0:
			s.bits(1)
		case zeros == 0:
			return k
		default:
			zeros--
		}
	}
	return k
}
