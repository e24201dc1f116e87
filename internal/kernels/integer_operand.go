package kernels

import (
	"encoding/binary"
	"math"
	"slices"
)

// Bytes is a matrix of 8-bit integers, seen as lines that run along the sum of a product: the rows of a left
// operand, the columns of a right one, or the filters of a convolution.
type Bytes struct {
	Data         []byte
	Signed       bool
	Lines, Depth int
	// Across says that Data holds the first element of every line, then the second, and so on.
	Across bool
	// Taps, for filters, is the number of elements of a line that belong to each input channel.
	Taps int
	// Zeros holds one zero point, or one for each line.
	Zeros []int32
}

func (b *Bytes) zero(line int) int32 { return b.Zeros[min(line, len(b.Zeros)-1)] }

func (b *Bytes) oneZero() bool {
	return !slices.ContainsFunc(b.Zeros, func(z int32) bool { return z != b.Zeros[0] })
}

// unsigned returns the bits to flip, and the zero point that results, when a line is made unsigned.
func (b *Bytes) unsigned(line int) (flip uint32, zero int32) {
	if b.Signed {
		return 0x80, b.zero(line) + 128
	}
	return 0, b.zero(line)
}

// wordForm says how bytes become words.
type wordForm int

const (
	centredPairs wordForm = iota
	unsignedQuads
	signedQuads
)

func (f wordForm) parts() int {
	if f == centredPairs {
		return 2
	}
	return 4
}

func (f wordForm) signBits() uint32 {
	if f == signedQuads {
		return 0x80808080
	}
	return 0
}

// wordDepth returns the number of words in a line.
func (b *Bytes) wordDepth(form wordForm) int {
	taps := max(b.Taps, 1)
	return divideUp(b.Depth/taps, form.parts()) * taps
}

// words converts b into dst, and returns it with a row for each line.
func (b *Bytes) words(dst []float32, form wordForm) Matrix {
	depth := b.wordDepth(form)
	if b.Across && b.oneZero() {
		b.joinChannels(dst[:depth*b.Lines], b.Data[:b.Depth*b.Lines], b.Lines, 0, form)
		return Dense(dst, depth, b.Lines).T()
	}
	w := acquireWorkspace()
	defer w.release()
	for line := range b.Lines {
		b.joinChannels(dst[line*depth:][:depth], b.line(w, line), max(b.Taps, 1), line, form)
	}
	return Dense(dst, b.Lines, depth)
}

// joinChannels converts channels of the given size. A quad holds neighbouring channels, as in ONNX Runtime, so
// that weights made not to saturate there do not here. A pair is free to take its channels from the two halves
// of src, which makes one long vector operation.
func (b *Bytes) joinChannels(dst []float32, src []byte, size, line int, form wordForm) {
	if flip, _ := b.unsigned(line); form != centredPairs && size == 1 && len(src) == 4*len(dst) {
		flip = flip*0x01010101 ^ form.signBits()
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]) ^ flip)
		}
		return
	}
	if form == centredPairs {
		size = len(dst)
	}
	for ; len(dst) > 0; dst, src = dst[size:], rest(src, 4*size) {
		b.join(dst[:size], src[:min(len(src), form.parts()*size)], line, form)
	}
}

func (b *Bytes) line(w *workspace, line int) []byte {
	if !b.Across {
		return b.Data[line*b.Depth:][:b.Depth]
	}
	gathered := sized(&w.line, b.Depth)
	for k := range gathered {
		gathered[k] = b.Data[k*b.Lines+line]
	}
	return gathered
}

// join makes word i from src[i], src[i+len(dst)] and so on. Beyond the end of src it takes the zero point.
func (b *Bytes) join(dst []float32, src []byte, line int, form wordForm) {
	flip, zero := b.unsigned(line)
	absent, parts := uint32(zero)^flip, form.parts()
	v := interleaving{dst: dst, src: src, apart: len(dst), count: max(0, len(src)-(parts-1)*len(dst)), flip: flip*0x01010101 ^ form.signBits()}
	if form == centredPairs {
		v.pairs, v.flip, v.zero = true, flip*0x00010001, uint32(zero)*0x00010001
	}
	for i := interleave(&v); i < len(dst); i++ {
		var word uint32
		for at, shift := i, 0; shift < 32; at, shift = at+len(dst), shift+32/parts {
			if at < len(src) {
				word |= uint32(src[at]) << shift
			} else {
				word |= absent << shift
			}
		}
		if word ^= v.flip; v.pairs {
			word = uint32(uint16(word-v.zero)) | (word>>16-v.zero>>16)<<16
		}
		dst[i] = math.Float32frombits(word)
	}
}
