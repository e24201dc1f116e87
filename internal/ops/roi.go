package ops

import (
	"fmt"
	"math"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("RoiAlign", 10, inFloat32(buildRoiAlign))
	register("MaxRoiPool", 1, inFloat32(buildMaxRoiPool))
}

type roiAligner struct {
	height, width, ratio int
	scale                float32
	halfPixel, takeMax   bool
}

func buildRoiAlign(s *Spec) (Kernel, error) {
	return roiAligner{
		height: s.Int("output_height", 1), width: s.Int("output_width", 1), ratio: s.Int("sampling_ratio", 0),
		scale:     s.Float("spatial_scale", 1),
		halfPixel: s.Opset >= 16 && s.Choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel",
		takeMax:   s.Choice("mode", "avg", "max") == "max",
	}.run, nil
}

func (r roiAligner) run(c *Call) error {
	x, batches := c.In[0], c.intsOf(c.In[2])
	if x.Rank() != 4 || !slices.Equal(c.In[1].Shape, []int{len(batches), 4}) {
		return fmt.Errorf("the regions %s and their batch indices %s do not suit the input %s", c.In[1], c.In[2], x)
	}
	y := tensor.Data[float32](c.Output(0, tensor.Float32, len(batches), x.Shape[1], r.height, r.width))
	for i, batch := range batches {
		image, err := roiImage(x, batch)
		if err != nil {
			return err
		}
		box := tensor.Data[float32](c.In[1])[4*i:]
		rows, cols := r.samples(c, box[1], box[3], r.height, x.Shape[2]), r.samples(c, box[0], box[2], r.width, x.Shape[3])
		for ch := range x.Shape[1] {
			plane := image[ch*x.Shape[2]*x.Shape[3]:]
			for bin := range r.height * r.width {
				y[bin] = r.pool(plane, x.Shape[3], rows.bin(bin/r.width), cols.bin(bin%r.width))
			}
			y = y[r.height*r.width:]
		}
	}
	return nil
}

func roiImage(x *tensor.Tensor, batch int) ([]float32, error) {
	if batch < 0 || batch >= x.Shape[0] {
		return nil, fmt.Errorf("batch index %d is out of range for %s", batch, x)
	}
	return tensor.Data[float32](x)[batch*tensor.Count(x.Shape[1:]):], nil
}

// samples places the sampling points of each of a region's bins along one axis, as two taps a point.
func (r roiAligner) samples(c *Call, start, end float32, bins, size int) resizeFilter {
	start, end = start*r.scale, end*r.scale
	extent := max(end-start, 1)
	if r.halfPixel {
		start, extent = start-0.5, end-start
	}
	step, points := extent/float32(bins), r.ratio
	if points <= 0 {
		points = max(int(math.Ceil(float64(step))), 0)
	}
	f := resizeFilter{2 * points, c.ints(2 * points * bins), Scratch[float32](c, 2*points*bins)}
	clear(f.weight)
	for i := range points * bins {
		at := start + float32(i/points)*step + (float32(i%points)+0.5)*step/float32(points)
		if at >= -1 && at <= float32(size) {
			at = min(max(at, 0), float32(size-1))
			low := int(at)
			f.index[2*i], f.index[2*i+1] = low, min(low+1, size-1)
			f.weight[2*i], f.weight[2*i+1] = 1-(at-float32(low)), at-float32(low)
		}
	}
	return f
}

// bin returns the taps of output i alone.
func (f resizeFilter) bin(i int) resizeFilter {
	return resizeFilter{f.taps, f.index[i*f.taps:][:f.taps], f.weight[i*f.taps:][:f.taps]}
}

// pool averages a bin's samples. In max mode ONNX takes the largest weighted corner, not the largest sample.
func (r roiAligner) pool(plane []float32, width int, rows, cols resizeFilter) float32 {
	if rows.taps == 0 || cols.taps == 0 {
		return 0
	}
	sum, most := float32(0), float32(math.Inf(-1))
	for i, row := range rows.index {
		line := plane[row*width:]
		if !r.takeMax {
			sum += rows.weight[i] * weightedSum(line, cols.index, cols.weight)
			continue
		}
		for j, col := range cols.index {
			most = max(most, rows.weight[i]*cols.weight[j]*line[col])
		}
	}
	if r.takeMax {
		return most
	}
	return sum / float32(rows.taps*cols.taps/4)
}

func buildMaxRoiPool(s *Spec) (Kernel, error) {
	bins, scale := s.Ints("pooled_shape"), s.Float("spatial_scale", 1)
	if len(bins) != 2 {
		return nil, fmt.Errorf("pooled_shape %v is not a height and a width", bins)
	}
	return func(c *Call) error {
		x, regions := c.In[0], c.In[1]
		if x.Rank() != 4 || regions.Rank() != 2 || regions.Shape[1] != 5 {
			return fmt.Errorf("the regions %s do not suit the input %s", regions, x)
		}
		y := tensor.Data[float32](c.Output(0, tensor.Float32, regions.Shape[0], x.Shape[1], bins[0], bins[1]))
		for i := range y {
			box := tensor.Data[float32](regions)[i/(x.Shape[1]*bins[0]*bins[1])*5:]
			image, err := roiImage(x, int(box[0]))
			if err != nil {
				return err
			}
			top, bottom := roiBin(box[2]*scale, box[4]*scale, i/bins[1]%bins[0], bins[0], x.Shape[2])
			left, right := roiBin(box[1]*scale, box[3]*scale, i%bins[1], bins[1], x.Shape[3])
			plane := image[i/(bins[0]*bins[1])%x.Shape[1]*x.Shape[2]*x.Shape[3]:]
			y[i] = 0
			for row := top; row < bottom && left < right; row++ {
				if most := slices.Max(plane[row*x.Shape[3]:][left:right]); row == top || most > y[i] {
					y[i] = most
				}
			}
		}
		return nil
	}, nil
}

// roiBin returns the whole pixels that bin i of a region touches along one axis.
func roiBin(start, end float32, i, bins, size int) (lo, hi int) {
	first := int(math.Round(float64(start)))
	step := float32(max(int(math.Round(float64(end)))-first+1, 1)) / float32(bins)
	lo, hi = first+int(math.Floor(float64(float32(i)*step))), first+int(math.Ceil(float64(float32(i+1)*step)))
	return min(max(lo, 0), size), min(max(hi, 0), size)
}
