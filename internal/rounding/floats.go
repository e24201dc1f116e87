package rounding

import (
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// The search for a float block's scale starts at widest times the one that just spans it, which puts the largest
// weight of a 4-bit block on the code 4 rather than 6. It ends at narrowest, which includes the power of two that the
// MX specification gives.
const widest, narrowest = 1.5, 0.5

// fitFloats gives each column the scale that TensorRT would give an activation, or with an importance the best of those
// that the type of the scales has. span has found the extremes.
func (f *Fitter) fitFloats(grids *kernels.Grids, x, importance []float32) {
	format, width := f.Format, len(grids.Scale)
	exact := format
	exact.Scales = tensor.Undefined
	rounder := format.Rounder()
	for c := range width {
		spanning := exact.Fit(f.lo[c], f.hi[c]).Scale
		if format.Scales != tensor.Float8E8M0 {
			grids.Scale[c] = format.NearestScale(spanning)
		}
		least := float32(math.MaxFloat32)
		for scale := format.NearestScale(widest * spanning); importance != nil && scale > narrowest*spanning; scale = format.ScaleBelow(scale) {
			// Errors are in units of the spanning scale, whose square may be under float32's range.
			inverse, unit, loss := 1/scale, scale/spanning, float32(0)
			for r, weight := range importance {
				v := x[r*width+c] * inverse
				d := v - rounder.Nearest(v)
				loss += weight * d * d
			}
			if loss *= unit * unit; loss < least {
				least, grids.Scale[c] = loss, scale
			}
		}
	}
}

// putFloats is Put for the codes of floats.
func (f *Fitter) putFloats(b *Blocks, s Strip, block int, x []float32, grids *kernels.Grids) {
	bits, size := b.Type.Bits(), b.Codes.Shape[2]
	for c := range s.Count {
		codes := b.Codes.Bytes[((s.First+c)*b.Count()+block)*size:][:size]
		clear(codes)
		for r := range f.Block {
			codes[r*bits/8] |= b.Type.Encode(x[r*s.Width()+c]/grids.Scale[c]) << (r * bits % 8)
		}
	}
}
