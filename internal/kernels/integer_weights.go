package kernels

// takesQuads reports whether weights can be multiplied as bytes, four to a word, with exact sums.
func (b *Bytes) takesQuads() bool {
	_, zero := b.unsigned(0)
	return zero == 128 && b.oneZero() && (hasDotProduct() || hasVNNI() || active == AVX512 && !b.canSaturate())
}

// canSaturate reports whether any unsigned bytes can take the sum for two neighbouring channels outside int16.
// That needs weights that add up to more than 128, either way.
func (b *Bytes) canSaturate() bool {
	flip, _ := b.unsigned(0)
	size, stretch := max(b.Taps, 1), b.Depth
	if b.Across {
		size, stretch = b.Lines, b.Lines*b.Depth
	}
	for data := b.Data[:b.Lines*b.Depth]; len(data) > 0; data = data[stretch:] {
		for at := size; at < stretch; at += 2 * size {
			for i := at; i < at+size; i++ {
				if sum := uint(data[i-size]^byte(flip)) + uint(data[i]^byte(flip)); sum-128 > 256 {
					return true
				}
			}
		}
	}
	return false
}

// FasterThanFloats reports whether this tier multiplies by these weights faster as integers than as floats.
// Pairs gain only on AVX2, which has a third port for their additions.
func (b *Bytes) FasterThanFloats() bool { return active == AVX2 || b.takesQuads() }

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
	depth := b.wordDepth(w.form)
	if w.packed = Pack(b.words(make([]float32, b.Lines*depth), w.form).T()); w.packed == nil {
		return nil
	}
	return w
}

// PackIntegerFilters converts the filters of a convolution. Like Pack, it may return nil.
func PackIntegerFilters(b Bytes) *IntegerWeights {
	w := b.newWeights()
	depth := b.wordDepth(w.form)
	storage := reserve(w, b.Lines*depth)
	if storage == nil {
		return nil
	}
	w.words = b.words(storage, w.form)
	return w
}
