package sensitivity

import (
	"math"
	"slices"

	"qtool/internal/kernels"
)

// compactBlock is the number of elements that share a scale, and that are expanded together in the first-level cache.
const compactBlock = 2048

// compact holds a constant's error in a byte for each element. That keeps about 45 dB of it, which is far finer than
// any measurement, in a quarter of the memory.
type compact struct {
	codes  []byte
	scales []float32
}

func compactOf(errors []float32) *compact {
	c := &compact{codes: make([]byte, len(errors))}
	c.add(errors)
	return c
}

// add fills in the next errors, of which it overwrites those that are not finite. Only the last may end inside a block.
func (c *compact) add(errors []float32) {
	clearNonFinite(errors)
	for block := range slices.Chunk(errors, compactBlock) {
		scale := max(-kernels.Least(block), kernels.Greatest(block)) / math.MaxInt8
		if scale > 0 {
			kernels.Quantize(c.codes[len(c.scales)*compactBlock:], block, scale, 0, -math.MaxInt8, math.MaxInt8)
		}
		c.scales = append(c.scales, scale)
	}
}

func (c *compact) expand(dst []float32) {
	for i, scale := range c.scales {
		block := dst[i*compactBlock : min((i+1)*compactBlock, len(dst))]
		kernels.Dequantize(block, c.codes[i*compactBlock:][:len(block)], true, scale, 0)
	}
}

// dot is Dot of g with the errors from first on. It uses a buffer of compactBlock elements.
func (c *compact) dot(g []float32, first int, buffer []float32) (total float64) {
	for len(g) > 0 {
		n := min(len(g), compactBlock-first%compactBlock)
		kernels.Dequantize(buffer[:n], c.codes[first:][:n], true, c.scales[first/compactBlock], 0)
		total += Dot(g[:n], buffer)
		g, first = g[n:], first+n
	}
	return total
}

// dotRows is Dot of g with the rows that indices pick from a table of errors.
func (c *compact) dotRows(g []float32, rows int, indices []int, buffer []float32) (total float64) {
	for i, index := range indices {
		width := len(c.codes) / rows
		total += c.dot(g[i*width:][:width], (index+rows)%rows*width, buffer)
	}
	return total
}
