package quant

import (
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// likeness is the correlation that neighbouring positions of a convolution's input are taken to have.
// Diffusion gains wherever the true one is over half of it.
const likeness = 0.65

// DiffusedSteps is how many steps further from their values diffusion can put two weights, together.
const DiffusedSteps = 1

// Diffuser rounds the rows of a convolution's weight so that each tap makes up for the errors of those before it.
// Neighbouring taps read nearly the same values, so their errors then cancel in the output. This is what GPTQ does
// when all that is known of the input is that it is smooth.
type Diffuser struct {
	// heirs lists, for each tap, the later ones that take a share of its error.
	heirs         [][]heir
	owed, scratch []float32
}

type heir struct {
	tap   int
	share float32
}

// NewDiffuser serves rows of a Matrix whose taps form a window of the given shape.
func NewDiffuser(window []int, columns int) *Diffuser {
	d := &Diffuser{heirs: make([][]heir, tensor.Count(window)), owed: make([]float32, columns)}
	d.scratch = make([]float32, columns/len(d.heirs))
	for tap := range d.heirs {
		// A step along one axis takes the share likeness, and a diagonal step gives back what two of those overlap in.
		reached, stride := []heir{{tap, -1}}, 1
		for axis := len(window) - 1; axis >= 0; axis-- {
			if tap/stride%window[axis]+1 < window[axis] {
				for _, h := range reached {
					reached = append(reached, heir{h.tap + stride, -likeness * h.share})
				}
			}
			stride *= window[axis]
		}
		d.heirs[tap] = reached[1:]
	}
	return d
}

// QuantizeRow is Format.QuantizeRow for a type of 8 bits.
func (d *Diffuser) QuantizeRow(f Format, integers *tensor.Tensor, rounded, row []float32, p Params) {
	clear(d.owed)
	// Under half a step, so that a weight that was pruned to zero stays zero.
	width, most := len(d.scratch), 0.499*p.Scale
	for tap, heirs := range d.heirs {
		wanted, got, codes := d.owed[tap*width:][:width], rounded[tap*width:][:width], integers.Bytes[tap*width:][:width]
		kernels.Clamp(wanted, wanted, -most, most)
		kernels.Add(wanted, wanted, row[tap*width:][:width])
		kernels.Quantize(codes, wanted, p.Scale, p.Zero, f.Min, f.Max)
		kernels.Dequantize(got, codes, f.Type.IsSigned(), p.Scale, p.Zero)
		kernels.Sub(wanted, wanted, got)
		for _, h := range heirs {
			owed := d.owed[h.tap*width:][:width]
			kernels.Affine(d.scratch, wanted, h.share, 0)
			kernels.Add(owed, owed, d.scratch)
		}
	}
}
