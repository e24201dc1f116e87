package ops

import (
	"fmt"
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() { register("DeformConv", 19, inFloat32(buildDeformConv)) }

func buildDeformConv(s *Spec) (Kernel, error) {
	attrs, err := readConv(s)
	offsetGroups := s.Int("offset_group", 1)
	return func(c *Call) error {
		x, weights, offsets, bias, mask := c.In[0], c.In[1], c.In[2], c.Input(3), c.Input(4)
		if err := sameTypes(c.In...); err != nil {
			return err
		}
		w, err := attrs.placeOn(x, weights, bias)
		if err != nil {
			return err
		}
		if w.rank != 2 {
			return fmt.Errorf("unsupported input of rank %d", x.Rank())
		}
		batch, channels, taps := x.Shape[0], x.Shape[1], w.Taps()
		if offsetGroups < 1 || channels%offsetGroups != 0 || !slices.Equal(offsets.Shape, w.shapeOf(c, batch, 2*offsetGroups*taps, false)) ||
			mask != nil && !slices.Equal(mask.Shape, w.shapeOf(c, batch, offsetGroups*taps, false)) {
			return fmt.Errorf("offsets %s or the mask do not match input %s in %d offset groups", offsets, x, offsetGroups)
		}

		// Once every tap has been sampled, what is left is a pointwise convolution.
		flat := kernels.UnitAxis
		flat.In, flat.Out = w.Outputs(), w.Outputs()
		conv := kernels.Conv{Window: kernels.Window{kernels.UnitAxis, kernels.UnitAxis, flat},
			Batch: batch, Groups: attrs.groups, Channels: channels * taps, Filters: weights.Shape[0],
			X: Scratch[float32](c, CheckedBytes(1, batch, channels, taps, flat.Out)), Weights: weights.Floats(),
			Y:        c.Output(0, tensor.Float32, w.shapeOf(c, batch, weights.Shape[0], false)...).Floats(),
			Epilogue: kernels.Epilogue{Bias: optionalFloats(bias)}}
		for row := range batch * channels * taps {
			channel, tap := row/taps, row%taps
			at := (channel/(channels/offsetGroups)*taps + tap) * flat.Out
			samples := conv.X[row*flat.Out:][:flat.Out]
			sampleDeformed(samples, x.Floats()[channel*w.Inputs():], offsets.Floats()[2*at:], &w.Window, tap)
			if mask != nil {
				kernels.Mul(samples, samples, mask.Floats()[at:][:flat.Out])
			}
		}
		conv.Run(c.Threads, c.floatScratch)
		return nil
	}, err
}

// sampleDeformed interpolates one tap's value for each output. Offsets holds all vertical shifts, then all
// horizontal ones.
func sampleDeformed(dst, image, offsets []float32, w *kernels.Window, tap int) {
	rows, cols := w[1], w[2]
	pixel := func(y, x float64) float64 {
		if y >= 0 && y < float64(rows.In) && x >= 0 && x < float64(cols.In) {
			return float64(image[int(y)*cols.In+int(x)])
		}
		return 0
	}
	for i := range dst {
		y := float64(rows.Position(i/cols.Out, tap/cols.Kernel)) + float64(offsets[i])
		x := float64(cols.Position(i%cols.Out, tap%cols.Kernel)) + float64(offsets[len(dst)+i])
		top, left := math.Floor(y), math.Floor(x)
		along := func(row float64) float64 { return pixel(row, left)*(left+1-x) + pixel(row, left+1)*(x-left) }
		dst[i] = float32(along(top)*(top+1-y) + along(top+1)*(y-top))
	}
}
