package kernels

import (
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

// words converts b into dst, which holds depth words for each line, and returns them with a row for each line.
// A word joins elements that lie depth apart in their line, not neighbours. Any order gives the same sum, and
// this one is a plain vector operation however the lines lie.
func (b *Bytes) words(dst []float32, depth int, form wordForm) Matrix {
	if b.Across && b.oneZero() {
		b.join(dst[:depth*b.Lines], b.Data[:b.Depth*b.Lines], 0, form)
		return Dense(dst, depth, b.Lines).T()
	}
	w := acquireWorkspace()
	defer w.release()
	for line := range b.Lines {
		b.join(dst[line*depth:][:depth], b.line(w, line), line, form)
	}
	return Dense(dst, b.Lines, depth)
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
	v := interleaving{dst: dst, src: src, apart: len(dst), count: max(0, len(src)-(parts-1)*len(dst)), flip: flip * 0x01010101}
	switch form {
	case centredPairs:
		v.pairs, v.flip, v.zero = true, flip*0x00010001, uint32(zero)*0x00010001
	case signedQuads:
		v.flip ^= 0x80808080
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

// maxNarrow is the largest weight for which two products with unsigned bytes always fit int16.
const maxNarrow = 64

// takesQuads reports whether weights can be multiplied as bytes, four to a word, with exact sums.
func (b *Bytes) takesQuads() bool {
	flip, zero := b.unsigned(0)
	if active != AVX512 || zero != 128 || !b.oneZero() {
		return false
	}
	wide := func(v byte) bool { return (v^byte(flip))-(128-maxNarrow) > 2*maxNarrow }
	return hasVNNI() || !slices.ContainsFunc(b.Data[:b.Lines*b.Depth], wide)
}

// sums returns the total of each line, less its zero points.
func (b *Bytes) sums() []int32 {
	sums := make([]int32, b.Lines)
	flip, zero := b.unsigned(0)
	if b.Across {
		for k := range b.Depth {
			for line, v := range b.Data[k*b.Lines:][:b.Lines] {
				sums[line] += int32(v^byte(flip)) - zero
			}
		}
		return sums
	}
	for line := range sums {
		var sum int32
		for _, v := range b.Data[line*b.Depth:][:b.Depth] {
			sum += int32(v^byte(flip)) - zero
		}
		sums[line] = sum
	}
	return sums
}

// IntegerWeights are constant weights, converted once for many products or convolutions.
type IntegerWeights struct {
	form wordForm
	// words holds filters, and packed a right operand.
	words  Matrix
	packed *Packed
	// sums lets quads, from which no zero point can be taken, correct for that of the other operand.
	sums []int32
}

func (b *Bytes) newWeights() *IntegerWeights {
	if b.takesQuads() {
		return &IntegerWeights{form: signedQuads, sums: b.sums()}
	}
	return &IntegerWeights{form: centredPairs}
}

// PackIntegers converts the right operand of products. Like Pack, it may return nil.
func PackIntegers(b Bytes) *IntegerWeights {
	w := b.newWeights()
	depth := divideUp(b.Depth, w.form.parts())
	if w.packed = Pack(b.words(make([]float32, b.Lines*depth), depth, w.form).T()); w.packed == nil {
		return nil
	}
	return w
}

// PackIntegerFilters converts the filters of convolutions with the given number of taps. Like Pack, it may return nil.
func PackIntegerFilters(b Bytes, taps int) *IntegerWeights {
	w := b.newWeights()
	depth := divideUp(b.Depth/taps, w.form.parts()) * taps
	storage := budgeted(w, b.Lines*depth)
	if storage == nil {
		return nil
	}
	w.words = b.words(storage, depth, w.form)
	return w
}
