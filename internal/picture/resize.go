package picture

import (
	"image"
	"math"
)

// Filter weighs the pixels around a point, out to a distance of support. It widens when shrinking, which antialiases,
// unless it is narrow.
type Filter struct {
	support float64
	weight  func(distance float64) float64
	narrow  bool
}

// Filters holds the filters by name. The nearest neighbour has no weights.
var Filters = map[string]Filter{
	"nearest":  {},
	"bilinear": {support: 1, weight: triangle},
	"opencv":   {support: 1, weight: triangle, narrow: true},
	"bicubic":  {support: 2, weight: catmullRom},
	"lanczos":  {support: 3, weight: func(d float64) float64 { return sinc(d) * sinc(d/3) }},
}

func triangle(d float64) float64 { return 1 - d }

func catmullRom(d float64) float64 {
	if d < 1 {
		return (1.5*d-2.5)*d*d + 1
	}
	return ((-0.5*d+2.5)*d-4)*d + 2
}

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

// weightBits is the fixed-point precision of the weights.
const weightBits = 22

// taps says that one output pixel is a weighted sum of the input pixels from first on.
type taps struct {
	first   int
	weights []int32
}

// plan returns the taps of the output pixels in [from, to) when in pixels become out.
func (f Filter) plan(in, out, from, to int) []taps {
	scale := float64(in) / float64(out)
	if f.weight == nil || in == out {
		return nearest(in, scale, to)[from:]
	}
	width := max(scale, 1)
	if f.narrow {
		width = 1
	}
	result := make([]taps, to-from)
	var weights []float64
	for i := range result {
		centre := (float64(from+i) + 0.5) * scale
		first, end := max(int(centre-f.support*width+0.5), 0), min(int(centre+f.support*width+0.5), in)
		sum := 0.0
		weights = weights[:0]
		for x := first; x < end; x++ {
			w := f.weight(min(math.Abs(float64(x)+0.5-centre)/width, f.support))
			weights, sum = append(weights, w), sum+w
		}
		result[i] = taps{first, make([]int32, len(weights))}
		for k, w := range weights {
			result[i].weights[k] = int32(math.Round(w / sum * (1 << weightBits)))
		}
	}
	return result
}

// nearest steps by addition, which decides ties as Pillow does.
func nearest(in int, scale float64, n int) []taps {
	result, one, centre := make([]taps, n), []int32{1 << weightBits}, scale/2
	for i := range result {
		result[i] = taps{min(int(centre), in-1), one}
		centre += scale
	}
	return result
}

// Resize returns the part inside window of the picture scaled to size. Only that part is computed.
func (p *Picture) Resize(size image.Point, window image.Rectangle, f Filter) *Picture {
	columns, rows := f.plan(p.Width, size.X, window.Min.X, window.Max.X), f.plan(p.Height, size.Y, window.Min.Y, window.Max.Y)
	out := newPicture(len(columns), len(rows), p.Channels)
	// Each pass rounds and clamps, so their order shows. This is the order that Pillow 13 takes.
	if lost := p.Height - size.Y; lost > max(0, 2*(p.Width-size.X)) {
		p.downThenAcross(out, columns, rows)
	} else {
		p.acrossThenDown(out, columns, rows)
	}
	return out
}

func (p *Picture) downThenAcross(out *Picture, columns, rows []taps) {
	blended, sums := make([]byte, p.Width*p.Channels), make([]int32, p.Width*p.Channels)
	for y, t := range rows {
		blendRows(blended, sums, t, p.Row)
		scaleRow(out.Row(y), blended, columns, p.Channels)
	}
}

// acrossThenDown scales rows as they are needed, and keeps them in a ring while the rows below may need them.
func (p *Picture) acrossThenDown(out *Picture, columns, rows []taps) {
	depth := 0
	for _, t := range rows {
		depth = max(depth, len(t.weights))
	}
	ring, sums, next := newPicture(out.Width, depth, p.Channels), make([]int32, out.Width*p.Channels), 0
	scaled := func(y int) []byte { return ring.Row(y % depth) }
	for y, t := range rows {
		for next = max(next, t.first); next < t.first+len(t.weights); next++ {
			scaleRow(scaled(next), p.Row(next), columns, p.Channels)
		}
		blendRows(out.Row(y), sums, t, scaled)
	}
}

func blendRows(dst []byte, sums []int32, t taps, row func(y int) []byte) {
	if len(t.weights) == 1 {
		copy(dst, row(t.first))
		return
	}
	clear(sums)
	for k, w := range t.weights {
		for i, v := range row(t.first + k)[:len(sums)] {
			sums[i] += w * int32(v)
		}
	}
	for i, sum := range sums[:len(dst)] {
		dst[i] = rounded(sum)
	}
}

func rounded(sum int32) byte { return clampByte((sum + 1<<(weightBits-1)) >> weightBits) }

func scaleRow(dst, src []byte, columns []taps, channels int) {
	for x, t := range columns {
		var r, g, b int32
		pixels := src[t.first*channels:]
		if channels == 1 {
			for k, w := range t.weights {
				r += w * int32(pixels[k])
			}
			dst[x] = rounded(r)
			continue
		}
		for k, w := range t.weights {
			rgb := pixels[3*k : 3*k+3]
			r, g, b = r+w*int32(rgb[0]), g+w*int32(rgb[1]), b+w*int32(rgb[2])
		}
		dst[3*x], dst[3*x+1], dst[3*x+2] = rounded(r), rounded(g), rounded(b)
	}
}
