package collect

import (
	"context"
	"math"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// peakSamples bounds a pass that prepare makes, and that therefore cannot be sharded. It is higher than the other
// such bounds, since an extreme settles more slowly than a mean.
const peakSamples = 256

// Peaks returns the largest magnitude, up to its bound, of each value that one of up to peakSamples reaches. Padded
// positions count, since an overflow there spreads to the others.
func Peaks(ctx context.Context, m *ir.Model, values []*ir.Value, data *dataset.Set, opts Options, bound func(*ir.Value) float32) (map[*ir.Value]float32, error) {
	var all []*peakCollector
	need := Need{Values: values, NewCollector: func() Collector {
		all = append(all, &peakCollector{values, bound, map[*ir.Value]float32{}})
		return all[len(all)-1]
	}}
	if err := Run(ctx, m, data.Spread(peakSamples), opts, need); err != nil {
		return nil, err
	}
	peaks := map[*ir.Value]float32{}
	for _, c := range all {
		for v, peak := range c.peaks {
			peaks[v] = max(peaks[v], peak)
		}
	}
	return peaks, nil
}

type peakCollector struct {
	values []*ir.Value
	bound  func(*ir.Value) float32
	peaks  map[*ir.Value]float32
}

func (*peakCollector) Begin(*Sample) {}

func (*peakCollector) End() error { return nil }

func (c *peakCollector) Observe(i int, t *tensor.Tensor) error {
	if !t.Type.IsFloat() {
		return nil
	}
	v, elements := c.values[i], t.Floats()
	extent, bound := quant.ExtentOf(elements), c.bound(v)
	peak := max(-extent.Lo, extent.Hi)
	if !(peak <= bound) {
		peak = 0
		for _, x := range elements {
			if size := float32(math.Abs(float64(x))); size <= bound {
				peak = max(peak, size)
			}
		}
	}
	c.peaks[v] = max(c.peaks[v], peak)
	return nil
}
