package rounding

import (
	"cmp"
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Nearest gives each block the grid that spans its extremes, and rounds to the nearest integer.
func Nearest(w Weight, g Grid, threads int) (*Blocks, error) { return byBands(w, g, nil, threads) }

// Search is Nearest on the grid that, of many tried, leaves each block the least squared error. The errors of
// the inputs that seem important count for more.
func Search(w Weight, g Grid, threads int) (*Blocks, error) {
	return byBands(w, g, guessImportance(w), threads)
}

func byBands(w Weight, g Grid, importance []float32, threads int) (*Blocks, error) {
	out, bands := NewBlocks(w, g), w.bands(g.Block)
	errs := make([]error, max(threads, 1))
	kernels.Parallel(threads, len(bands), func(part, lo, hi int) {
		f := NewFitter(g, w.Type)
		for _, b := range bands[lo:hi] {
			errs[part] = cmp.Or(errs[part], f.roundBand(out, w, b, importance))
			b.release()
		}
	})
	return out, cmp.Or(errs...)
}

func (f *Fitter) roundBand(out *Blocks, w Weight, b band, importance []float32) error {
	for _, s := range b.strips {
		x, grids := f.block[:f.Block*s.Width()], f.NewGrids(f.grids, s.Width())
		for input := b.input; input < b.input+b.inputs; input += f.Block {
			w.Load(x, s, input)
			if err := f.Fit(grids, x, f.Part(importance, input/f.Block)); err != nil {
				return err
			}
			f.Put(out, s, input/f.Block, x, grids)
		}
	}
	return nil
}

// Part returns one block's stretch of a list that has a value for each input, or is nil.
func (g Grid) Part(values []float32, block int) []float32 {
	return values[min(block*g.Block, len(values)):min((block+1)*g.Block, len(values))]
}

// Fitter chooses grids. It holds the scratch of one thread.
type Fitter struct {
	Grid
	scaleType                 tensor.DType
	block, words, grids       []float32
	lo, hi, sum, step, middle [StripWidth]float32
	loss                      [StripWidth]float32
}

// NewFitter returns a Fitter whose scales the given type can hold, unless the format names another.
func NewFitter(g Grid, scaleType tensor.DType) *Fitter {
	scaleType = cmp.Or(g.Format.Scales, scaleType)
	size := g.Block * StripWidth
	return &Fitter{Grid: g, scaleType: scaleType,
		block: make([]float32, size), words: make([]float32, size/4), grids: make([]float32, 2*StripWidth)}
}

// NewGrids lays grids over storage, which holds two values for each column.
func (f *Fitter) NewGrids(storage []float32, width int) *kernels.Grids {
	offset := least(f.Format.Type)
	return &kernels.Grids{Scale: storage[:width], Zero: storage[width : 2*width], Loss: f.loss[:width],
		Lo: float32(f.Format.Min - offset), Hi: float32(f.Format.Max - offset)}
}

// Fit chooses the grid of each column of a block. Without an importance for each row, it spans the extremes.
func (f *Fitter) Fit(grids *kernels.Grids, x, importance []float32) error {
	if err := f.span(grids, x); err != nil {
		return err
	}
	if f.Format.IsFloat() {
		f.fitFloats(grids, x, importance)
		return nil
	}
	if importance != nil {
		f.search(grids, x, importance)
	}
	f.narrow(grids.Scale)
	return nil
}

func (f *Fitter) span(grids *kernels.Grids, x []float32) error {
	width, offset := len(grids.Scale), least(f.Format.Type)
	lo, hi, sum := f.lo[:width], f.hi[:width], f.sum[:width]
	clear(lo)
	clear(hi)
	clear(sum)
	kernels.ColumnStats(x, lo, hi, sum)
	if kernels.NextOutside(sum, -math.MaxFloat32, math.MaxFloat32) < width {
		return ErrNotFinite
	}
	for c := range width {
		p := f.Format.Fit(lo[c], hi[c])
		if f.Format.Symmetric && f.NegativeScales {
			p = f.Format.FullRange(p, lo[c], hi[c])
		}
		grids.Scale[c], grids.Zero[c] = p.Scale, float32(p.Zero-offset)
	}
	return nil
}

// The search cuts the span by up to mostCut steps of the grid, which clips the extremes to serve the rest
// better. It also widens it a little, since some scales happen to land nearer to the weights.
// Each try costs a pass over the weight, and cutStep makes that 14 of them.
const mostCut, leastCut, cutStep = 3.3, -0.6, 0.3

func (f *Fitter) search(grids *kernels.Grids, x, importance []float32) {
	copy(f.step[:], grids.Scale)
	levels := grids.Hi - grids.Lo
	centres := []float32{grids.Zero[0]}
	if !f.Format.Symmetric {
		// The zero points on both sides of the one that would centre the block.
		centres = []float32{grids.Lo + levels/2 - 0.5, grids.Lo + levels/2 + 0.5}
		for c := range grids.Scale {
			f.middle[c] = f.lo[c]/2 + f.hi[c]/2
		}
	}
	for c := range grids.Loss {
		grids.Loss[c] = math.MaxFloat32
	}
	// A grid of 2 bits has only three steps, and gives up at most half of them.
	steps := max(levels, 2*mostCut)
	for cut := float32(leastCut); cut < mostCut+cutStep/2; cut += cutStep {
		for _, centre := range centres {
			grids.Try(x, importance, f.step[:], f.middle[:], 1-cut/steps, centre)
		}
	}
}

// The least positive and the greatest float16.
const leastHalf, greatestHalf = 0x1p-24, 65504

// narrow rounds scales to the type that the model will hold them in, before any integer depends on them.
func (f *Fitter) narrow(scales []float32) {
	if f.scaleType == tensor.Float32 {
		return
	}
	if f.scaleType == tensor.Float16 {
		for c, s := range scales {
			scales[c] = float32(math.Copysign(min(max(math.Abs(float64(s)), leastHalf), greatestHalf), float64(s)))
		}
	}
	wide := tensor.Vector(scales...)
	tensor.CastInto(wide, tensor.Cast(wide, f.scaleType))
}
