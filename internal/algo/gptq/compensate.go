package gptq

import (
	"cmp"

	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/rounding"
)

// Compensate rounds the inputs from the strongest to the weakest, each towards its weight plus a share of the
// errors made so far. Each block's grid is searched first, for the errors that cost most.
func Compensate(w rounding.Weight, g rounding.Grid, feedback *Feedback, threads int) (*rounding.Blocks, error) {
	return compensation{Weight: w, Grid: g, feedback: []*Feedback{feedback}}.run(threads)
}

// Channels describes a weight whose scales are already chosen.
type Channels struct {
	Format quant.Format
	// Params has one entry, or one for each output channel.
	Params []quant.Params
	// PairSum, unless 0, bounds the sum of two neighbours of one sign: see quant.Format.PairExtent.
	PairSum  int32
	AnyStart bool
}

// CompensateChannels is Compensate on given scales, with the feedback of each group. A row of the result is one block.
func CompensateChannels(w rounding.Weight, c Channels, feedback []*Feedback, threads int) (*rounding.Blocks, error) {
	g := rounding.Grid{Format: c.Format, Block: (w.Inputs() + 7) / 8 * 8}
	return compensation{Weight: w, Grid: g, Channels: c, feedback: feedback}.run(threads)
}

type compensation struct {
	rounding.Weight
	Grid     rounding.Grid
	Channels Channels
	feedback []*Feedback
}

func (c compensation) run(threads int) (*rounding.Blocks, error) {
	var all []rounding.Strip
	perGroup := c.Outputs() / len(c.feedback)
	for g := range c.feedback {
		all = append(all, rounding.Strips(g*perGroup, perGroup)...)
	}
	out, errs := rounding.NewBlocks(c.Weight, c.Grid), make([]error, max(threads, 1))
	kernels.Parallel(threads, len(all), func(part, lo, hi int) {
		r := &stripRounder{compensation: c, fitter: rounding.NewFitter(c.Grid, c.Type)}
		for _, s := range all[lo:hi] {
			errs[part] = cmp.Or(errs[part], r.round(out, s, c.feedback[s.First/perGroup]))
		}
	})
	return out, cmp.Or(errs...)
}

// stripRounder holds a strip with a row for each input.
type stripRounder struct {
	compensation
	fitter *rounding.Fitter
	*Feedback
	width int
	grids []*kernels.Grids
	// values starts as the weights and ends as their rounded values. Row i of shift belongs to input order[i]:
	// until that is rounded it sums the shares that it takes up, and afterwards it is its error.
	values, shift, storage []float32
	rounded                []bool
}

func zeroed[T any](s []T, n int) []T { return append(s[:0], make([]T, n)...) }

func (r *stripRounder) round(out *rounding.Blocks, s rounding.Strip, f *Feedback) error {
	r.Feedback, r.width = f, s.Width()
	size := r.Grid.Block * r.width
	r.values, r.shift = zeroed(r.values, out.Count()*size), zeroed(r.shift, r.Inputs()*r.width)
	r.storage, r.rounded = zeroed(r.storage, out.Count()*2*r.width), zeroed(r.rounded, r.Inputs())
	r.Load(r.values, s, 0)
	r.grids = r.grids[:0]
	for b := range out.Count() {
		grids := r.fitter.NewGrids(r.storage[b*2*r.width:], r.width)
		r.grids = append(r.grids, grids)
		if r.Channels.Params != nil {
			r.adopt(grids, s)
		} else if err := r.fitter.Fit(grids, r.values[b*size:][:size], r.Grid.Part(f.cost, b)); err != nil {
			return err
		}
	}
	r.roundRows(0, r.Inputs())
	for b, grids := range r.grids {
		r.fitter.Put(out, s, b, r.values[b*size:][:size], grids)
	}
	return nil
}

func (r *stripRounder) adopt(grids *kernels.Grids, s rounding.Strip) {
	least, _ := r.Grid.Format.Type.Limits()
	for c := range grids.Scale {
		p := r.Channels.Params[(s.First+c)%len(r.Channels.Params)]
		grids.Scale[c], grids.Zero[c] = p.Scale, float32(p.Zero-int32(least))
	}
}

// roundRows rounds the stronger half, hands its errors to the weaker half in one product, and rounds that.
func (r *stripRounder) roundRows(lo, hi int) {
	if hi-lo == 1 {
		r.roundRow(lo)
		return
	}
	mid := (lo + hi) / 2
	r.roundRows(mid, hi)
	kernels.Product{A: r.part(lo, mid, mid, hi), B: kernels.Dense(r.shift[mid*r.width:], hi-mid, r.width),
		C: r.shift[lo*r.width:], Accumulate: true}.Run(1)
	r.roundRows(lo, mid)
}

func (r *stripRounder) row(input int) []float32 { return r.values[input*r.width:][:r.width] }

func (r *stripRounder) roundRow(i int) {
	input := r.order[i]
	grids, shift, values := r.grids[input/r.Grid.Block], r.shift[i*r.width:][:r.width], r.row(input)
	if r.Grid.Format.IsFloat() {
		roundFloats(values, shift, grids.Scale, r.Grid.Format.Rounder())
		return
	}
	neighbours := r.roundedNeighbours(input)
	for c, weight := range values {
		scale, lo, hi := grids.Scale[c], grids.Lo-grids.Zero[c], grids.Hi-grids.Zero[c]
		for _, other := range neighbours {
			q, limit := kernels.NearestWithin(other[c]/scale, -1<<8, 1<<8), float32(r.Channels.PairSum)
			lo, hi = max(lo, -limit-min(q, 0)), min(hi, limit-max(q, 0))
		}
		// A pruned weight stays so, and the later inputs take up its share.
		if weight != 0 {
			values[c] = kernels.NearestWithin((weight+shift[c])/scale, lo, hi) * scale
		}
		shift[c] = weight - values[c]
	}
	r.rounded[input] = true
}

func roundFloats(values, shift, scales []float32, rounder quant.Rounder) {
	for c, weight := range values {
		if weight != 0 {
			values[c] = rounder.Nearest((weight+shift[c])/scales[c]) * scales[c]
		}
		shift[c] = weight - values[c]
	}
}

// roundedNeighbours returns the finished rows with which the target may add this input's products.
func (r *stripRounder) roundedNeighbours(input int) (rows [][]float32) {
	for _, other := range [...]int{input - 1, input + 1} {
		paired := r.Channels.PairSum > 0 && (r.Channels.AnyStart || other == input^1)
		if paired && other >= 0 && other < len(r.rounded) && r.rounded[other] {
			rows = append(rows, r.row(other))
		}
	}
	return rows
}
