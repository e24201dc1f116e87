package vorbis

import (
	"math"
	"slices"
)

// mostValues bounds the entries and values of all codebooks together. Encoders use under a tenth of it.
const mostValues = 1 << 22

// codebook is a Huffman code whose entries may each stand for a vector.
type codebook struct {
	// tree holds the two children of each node. A child is 0 if absent, and negative for the entry ^child.
	tree       [][2]int32
	dimensions int
	// vectors holds dimensions values for each entry, or none.
	vectors []float32
}

func readCodebook(r *bitReader) *codebook {
	r.expect(r.read(24) == 0x564342, "codebook")
	book := &codebook{dimensions: r.read(16)}
	entries := r.read(24)
	r.budget -= entries * (book.dimensions + 1)
	if !r.expect(r.budget >= 0, "size of codebooks") {
		return book
	}
	book.plant(r, readLengths(r, entries))
	kind := r.read(4)
	if kind != 0 && r.expect(kind <= 2 && book.dimensions > 0 && entries > 0, "kind of codebook") {
		book.readVectors(r, entries, kind == 1)
	}
	return book
}

// readLengths returns the length of each entry's code, which is 0 for an unused entry.
func readLengths(r *bitReader, entries int) (lengths []int) {
	if ordered := r.flag(); ordered {
		for length := r.read(5) + 1; len(lengths) < entries && r.expect(length <= 32, "code length"); length++ {
			lengths = append(lengths, slices.Repeat([]int{length}, r.read(width(entries-len(lengths))))...)
		}
		r.expect(len(lengths) == entries, "number of codes")
		return lengths
	}
	lengths, sparse := make([]int, entries), r.flag()
	for i := range lengths {
		if !sparse || r.flag() {
			lengths[i] = r.read(5) + 1
		}
	}
	return lengths
}

// plant gives each entry the lowest free code of its length.
func (b *codebook) plant(r *bitReader, lengths []int) {
	b.tree = make([][2]int32, 1)
	// There is at most one free branch at each depth, and a deeper one lies further left.
	type branch struct{ node, side, depth int }
	free := []branch{{0, 1, 1}, {0, 0, 1}}
	for entry, length := range lengths {
		if length == 0 {
			continue
		}
		i := len(free) - 1
		for i >= 0 && free[i].depth > length {
			i--
		}
		if !r.expect(i >= 0, "Huffman code") {
			return
		}
		at := free[i]
		var passed []branch
		for at.depth < length {
			b.tree[at.node][at.side] = int32(len(b.tree))
			at = branch{len(b.tree), 0, at.depth + 1}
			b.tree, passed = append(b.tree, [2]int32{}), append(passed, branch{at.node, 1, at.depth})
		}
		b.tree[at.node][at.side] = ^int32(entry)
		free = slices.Replace(free, i, i+1, passed...)
	}
}

// readVectors reads each entry's values or, for a lattice, the few values that its digits choose from.
func (b *codebook) readVectors(r *bitReader, entries int, lattice bool) {
	least, step := unpackFloat(r.read(32)), unpackFloat(r.read(32))
	valueWidth, cumulative := r.read(4)+1, r.flag()
	count := entries * b.dimensions
	if lattice {
		// The small term keeps an exact root from being rounded down.
		count = int(math.Pow(float64(entries)+1e-3, 1/float64(b.dimensions)))
	}
	values := make([]float32, count)
	for i := range values {
		values[i] = least + step*float32(r.read(valueWidth))
	}
	b.vectors = make([]float32, entries*b.dimensions)
	for entry := range entries {
		vector, digits := b.vectors[entry*b.dimensions:][:b.dimensions], entry
		for i := range vector {
			if lattice {
				vector[i], digits = values[digits%count], digits/count
			} else {
				vector[i] = values[entry*b.dimensions+i]
			}
			if cumulative && i > 0 {
				vector[i] += vector[i-1]
			}
		}
	}
}

// unpackFloat reads a sign, 10 bits of exponent and 21 of mantissa.
func unpackFloat(word int) float32 {
	return float32(1-2*(word>>31)) * float32(math.Ldexp(float64(word&(1<<21-1)), word>>21&1023-788))
}

// entry reads one code. It is 0 after an error.
func (b *codebook) entry(r *bitReader) int {
	for node := int32(0); ; {
		node = b.tree[node][r.read(1)]
		if !r.expect(node != 0, "code") {
			return 0
		}
		if node < 0 {
			return int(^node)
		}
	}
}
