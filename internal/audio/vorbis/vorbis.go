// Package vorbis decodes the packets of a Vorbis I stream to one channel.
package vorbis

import (
	"errors"
	"fmt"
	"math/bits"
)

// Decoder holds what a stream's headers set up.
type Decoder struct {
	// Rate is in hertz.
	Rate     int
	channels int
	// blockSizes holds the short and the long size.
	blockSizes [2]int
	books      []*codebook
	floors     []*floor
	residues   []*residue
	mappings   []*mapping
	modes      []mode
}

// mapping says how the channels of a block are coded.
type mapping struct {
	// couplings holds pairs of channels: a magnitude and an angle.
	couplings [][2]int
	// submapOf holds each channel's submap, which has a floor and a residue.
	submapOf []int
	floors   []*floor
	residues []*residue
}

type mode struct {
	// size is 0 for a short block and 1 for a long one.
	size    int
	mapping *mapping
}

// NewDecoder reads the first and the third of a stream's packets.
func NewDecoder(identification, setup []byte) (*Decoder, error) {
	const signatureBits = 7 * 8
	r := &bitReader{data: identification, position: signatureBits}
	r.expect(r.read(32) == 0, "version")
	d := &Decoder{channels: r.read(8), Rate: r.read(32)}
	r.position += 3 * 32 // bit rates
	d.blockSizes = [2]int{1 << r.read(4), 1 << r.read(4)}
	r.expect(d.channels > 0, "number of channels")
	r.expect(d.blockSizes[0] >= 64 && d.blockSizes[0] <= d.blockSizes[1] && d.blockSizes[1] <= 8192, "block size")
	if r.err != nil {
		return nil, r.err
	}

	r = &bitReader{data: setup, position: signatureBits, budget: mostValues}
	d.books = readList(r, 8, readCodebook)
	readList(r, 6, func(r *bitReader) int { return r.read(16) }) // placeholders
	d.floors = readList(r, 6, d.readFloor)
	d.residues = readList(r, 6, d.readResidue)
	d.mappings = readList(r, 6, d.readMapping)
	d.modes = readList(r, 6, d.readMode)
	r.expect(r.flag(), "end")
	return d, r.err
}

// readList reads a count, which is stored less 1 in width bits, and then that many items.
func readList[T any](r *bitReader, width int, read func(*bitReader) T) (list []T) {
	for count := r.read(width) + 1; len(list) < count && r.err == nil; {
		list = append(list, read(r))
	}
	return list
}

// pick returns the item that a header names by its number.
func pick[T any](r *bitReader, list []T, number int) (item T) {
	if r.expect(number < len(list), "reference") {
		return list[number]
	}
	return item
}

func (d *Decoder) readMapping(r *bitReader) *mapping {
	r.expect(r.read(16) == 0, "mapping type")
	m, submaps := &mapping{submapOf: make([]int, d.channels)}, 1
	if r.flag() {
		submaps += r.read(4)
	}
	if r.flag() {
		m.couplings = readList(r, 8, func(r *bitReader) [2]int {
			pair := [2]int{r.read(width(d.channels - 1)), r.read(width(d.channels - 1))}
			r.expect(pair[0] != pair[1] && max(pair[0], pair[1]) < d.channels, "coupling")
			return pair
		})
	}
	r.expect(r.read(2) == 0, "mapping")
	for channel := 0; submaps > 1 && channel < d.channels; channel++ {
		m.submapOf[channel] = r.read(4)
		r.expect(m.submapOf[channel] < submaps, "submap")
	}
	for range submaps {
		r.read(8) // a placeholder
		m.floors = append(m.floors, pick(r, d.floors, r.read(8)))
		m.residues = append(m.residues, pick(r, d.residues, r.read(8)))
	}
	return m
}

func (d *Decoder) readMode(r *bitReader) mode {
	size := r.read(1)
	r.expect(r.read(32) == 0, "window or transform")
	return mode{size, pick(r, d.mappings, r.read(8))}
}

// width is the number of bits that hold v.
func width(v int) int { return bits.Len(uint(v)) }

// bitReader reads the low bits of each byte first. After its first error it gives zeros.
type bitReader struct {
	data     []byte
	position int
	err      error
	// budget is the number of values that codebooks may still allocate.
	budget int
}

// errEnd is a fault in a header. A packet of sound may end anywhere.
var errEnd = errors.New("damaged Vorbis: a header is cut short")

func (r *bitReader) read(width int) (v int) {
	if r.err == nil && r.position+width > 8*len(r.data) {
		r.err = errEnd
	}
	for i := 0; i < width && r.err == nil; i++ {
		v |= int(r.data[r.position>>3]>>(r.position&7)&1) << i
		r.position++
	}
	return v
}

func (r *bitReader) flag() bool { return r.read(1) == 1 }

// expect records an error unless a field is fine, and reports whether there is still none.
func (r *bitReader) expect(fine bool, field string) bool {
	if !fine && r.err == nil {
		r.err = fmt.Errorf("damaged Vorbis: bad %s", field)
	}
	return r.err == nil
}
