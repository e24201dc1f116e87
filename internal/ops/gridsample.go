package ops

import (
	"fmt"
	"math"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("GridSample", 16, inFloat32(buildGridSample))
	register("AffineGrid", 20, inFloat32(buildAffineGrid))
}

type gridSampler struct {
	// width is the number of inputs read along each axis: 1 for nearest, 2 for linear and 4 for cubic.
	width        int
	alignCorners bool
	edge         edgeRule
}

func buildGridSample(s *Spec) (Kernel, error) {
	widths := map[string]int{"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
	g := gridSampler{
		width:        widths[s.Choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic")],
		alignCorners: s.Bool("align_corners", false),
	}
	edges := map[string]edgeRule{"zeros": edgeConstant, "border": edgeRepeat, "reflection": edgeMirror}
	if g.alignCorners {
		edges["reflection"] = edgeReflect
	}
	g.edge = edges[s.Choice("padding_mode", "zeros", "border", "reflection")]
	return g.run, nil
}

func (g gridSampler) run(c *Call) error {
	x, grid := c.In[0], c.In[1]
	axes := x.Rank() - 2
	if axes < 1 || grid.Rank() != x.Rank() || grid.Shape[0] != x.Shape[0] || grid.Shape[axes+1] != axes || slices.Contains(x.Shape[2:], 0) {
		return fmt.Errorf("the grid %s does not suit the input %s", grid, x)
	}
	y := c.Output(0, tensor.Float32, append(c.dims(x.Shape[:2], axes), grid.Shape[1:axes+1]...)...)
	src, dst, points := tensor.Data[float32](x), tensor.Data[float32](y), tensor.Data[float32](grid)
	channels, inSize, outSize := x.Shape[1], tensor.Count(x.Shape[2:]), tensor.Count(y.Shape[2:])
	most := int(math.Pow(float64(g.width), float64(axes)))
	indexRoom, weightRoom := c.ints(most), Scratch[float32](c, most)
	for p := range x.Shape[0] * outSize {
		index, weight := g.taps(points[p*axes:][:axes], x.Shape[2:], indexRoom, weightRoom)
		for ch := range channels {
			plane := p/outSize*channels + ch
			dst[plane*outSize+p%outSize] = weightedSum(src[plane*inSize:], index, weight)
		}
	}
	return nil
}

// taps lists the elements of a plane that make up the sample at point, whose coordinates run from the last axis
// to the first.
func (g gridSampler) taps(point []float32, shape, index []int, weight []float32) ([]int, []float32) {
	index[0], weight[0] = 0, 1
	n := 1
	for axis, size := range shape {
		at, share, count := g.axisTaps(point[len(point)-1-axis], size)
		// Filling from the end overwrites only the taps that have been read.
		for i := n*count - 1; i >= 0; i-- {
			index[i], weight[i] = index[i/count]*size+at[i%count], weight[i/count]*share[i%count]
		}
		n *= count
	}
	return index[:n], weight[:n]
}

func (g gridSampler) axisTaps(coordinate float32, size int) (at [4]int, share [4]float32, count int) {
	x := float64((float32((coordinate+1)*float32(size)) - 1) / 2)
	if g.alignCorners {
		x = float64((coordinate + 1) / 2 * float32(size-1))
	}
	// The bound keeps the conversion to an integer defined.
	x = min(max(x, math.MinInt32), math.MaxInt32)
	first := int(math.Floor(x)) - g.width/2 + 1
	if g.width == 1 {
		first = int(math.RoundToEven(x))
	}
	for i := first; i < first+g.width; i++ {
		if at[count] = g.edge(i, size); at[count] == outside {
			continue
		}
		switch g.width {
		case 1:
			share[count] = 1
		case 2:
			share[count] = float32(1 - math.Abs(float64(i)-x))
		default:
			share[count] = cubicWeight(float64(i)-x, -0.75)
		}
		count++
	}
	return at, share, count
}

func buildAffineGrid(s *Spec) (Kernel, error) {
	alignCorners := s.Bool("align_corners", false)
	return func(c *Call) error {
		theta, size := c.In[0], c.intsOf(c.In[1])
		axes := len(size) - 2
		if axes < 1 || !slices.Equal(theta.Shape, []int{size[0], axes, axes + 1}) {
			return fmt.Errorf("theta %s does not suit the size %v", theta, size)
		}
		y := tensor.Data[float32](c.Output(0, tensor.Float32, slices.Concat(size[:1], size[2:], []int{axes})...))
		rows, points := tensor.Data[float32](theta), tensor.Count(size[2:])
		for i := range y {
			p := i / axes
			row := rows[(p/points*axes+i%axes)*(axes+1):]
			y[i] = row[axes]
			for k := range axes {
				n := size[len(size)-1-k]
				y[i] += row[k] * gridCoordinate(p%n, n, alignCorners)
				p /= n
			}
		}
		return nil
	}, nil
}

// gridCoordinate places element i of n between -1 and 1.
func gridCoordinate(i, n int, alignCorners bool) float32 {
	if alignCorners {
		return float32(2*i)/float32(max(n-1, 1)) - 1
	}
	return float32(2*i+1)/float32(n) - 1
}
