package match

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
)

// Rescaling multiplies a tensor by one factor for each index along an axis, and then adds a shift.
// A nil rescaling changes nothing.
type Rescaling struct {
	axis int
	// scale and shift have one length.
	scale, shift []float32
}

// Rescalings returns the way from the reference's values to those of a value with this origin, and the way back.
func Rescalings(o *ir.Origin) (forward, back *Rescaling) {
	if o == nil || len(o.Scale)+len(o.Shift) == 0 {
		return nil, nil
	}
	n := max(len(o.Scale), len(o.Shift))
	forward = &Rescaling{o.Axis, slices.Repeat([]float32{1}, n), make([]float32, n)}
	back = &Rescaling{o.Axis, make([]float32, n), make([]float32, n)}
	for i := range n {
		if len(o.Scale) > 0 {
			forward.scale[i] = o.Scale[i%len(o.Scale)]
		}
		if len(o.Shift) > 0 {
			forward.shift[i] = o.Shift[i%len(o.Shift)]
		}
		back.scale[i], back.shift[i] = 1/forward.scale[i], -forward.shift[i]/forward.scale[i]
	}
	return forward, back
}

// Run returns how many neighbouring elements of a shape share a factor, or 0 when the factors do not fit it.
func (r *Rescaling) Run(shape []int) int {
	length := 1
	for axis, size := range slices.Backward(shape) {
		if r != nil && len(r.scale) > 1 && (axis == r.axis || axis == r.axis+len(shape)) {
			if size != len(r.scale) {
				return 0
			}
			return max(length, 1)
		}
		length *= size
	}
	if r != nil && len(r.scale) > 1 {
		return 0
	}
	return max(length, 1)
}

// Apply rescales the elements of a tensor that start at offset; run is that of the tensor's shape.
// It returns dst, or src itself when there is nothing to do.
func (r *Rescaling) Apply(dst, src []float32, offset, run int) []float32 {
	if r == nil {
		return src
	}
	for done := 0; done < len(src); {
		channel := (offset + done) / run % len(r.scale)
		n := min(len(src)-done, run-(offset+done)%run)
		if run == 1 {
			n = min(len(src)-done, len(r.scale)-channel)
			part := dst[done : done+n]
			kernels.Mul(part, src[done:done+n], r.scale[channel:channel+n])
			kernels.Add(part, part, r.shift[channel:channel+n])
		} else {
			kernels.Affine(dst[done:done+n], src[done:done+n], r.scale[channel], r.shift[channel])
		}
		done += n
	}
	return dst[:len(src)]
}
