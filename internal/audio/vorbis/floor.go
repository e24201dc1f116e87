package vorbis

import (
	"errors"
	"math"
	"slices"
)

// floor codes the outline of a spectrum as straight lines, in decibels, between points.
type floor struct {
	// partitions holds the class of each group of points after the first two.
	partitions []*floorClass
	multiplier int
	xs         []int
	// neighbours holds the nearest earlier point on each side of a point, and order the points from left to right.
	neighbours [][2]int
	order      []int
}

type floorClass struct {
	points int
	// master's entry has choiceWidth bits for each point, which choose among books. A nil book stands for 0.
	master      *codebook
	choiceWidth int
	books       []*codebook
}

func (d *Decoder) readFloor(r *bitReader) *floor {
	kind := r.read(16)
	if kind == 0 && r.err == nil {
		r.err = errors.New("Vorbis with floor 0, from encoders before 1.0, is not supported; save it as WAV or FLAC") //nolint:staticcheck // a name
	}
	r.expect(kind == 1, "floor type")
	f := &floor{partitions: make([]*floorClass, r.read(5))}
	var classes [16]floorClass
	used := 0
	for i := range f.partitions {
		number := r.read(4)
		f.partitions[i], used = &classes[number], max(used, number+1)
	}
	for i := range used {
		classes[i] = d.readFloorClass(r)
	}
	f.multiplier = r.read(2) + 1
	xWidth := r.read(4)
	f.xs = []int{0, 1 << xWidth}
	for _, class := range f.partitions {
		for range class.points {
			x := r.read(xWidth)
			r.expect(!slices.Contains(f.xs, x), "floor")
			f.xs = append(f.xs, x)
		}
	}
	f.arrange()
	return f
}

func (d *Decoder) readFloorClass(r *bitReader) floorClass {
	c := floorClass{points: r.read(3) + 1, choiceWidth: r.read(2)}
	if c.choiceWidth > 0 {
		c.master = pick(r, d.books, r.read(8))
	}
	c.books = make([]*codebook, 1<<c.choiceWidth)
	for i := range c.books {
		if number := r.read(8); number > 0 {
			c.books[i] = pick(r, d.books, number-1)
		}
	}
	return c
}

func (f *floor) arrange() {
	f.order, f.neighbours = []int{0, 1}, make([][2]int, len(f.xs))
	for i := 2; i < len(f.xs); i++ {
		place := max(slices.IndexFunc(f.order, func(j int) bool { return f.xs[j] > f.xs[i] }), 1)
		f.neighbours[i] = [2]int{f.order[place-1], f.order[place]}
		f.order = slices.Insert(f.order, place, i)
	}
}

// levels is the number of heights that a point may have.
func (f *floor) levels() int { return [4]int{256, 128, 86, 64}[f.multiplier-1] }

// read returns the code of each point's height, or nil for a silent channel.
func (f *floor) read(r *bitReader) []int {
	if !r.flag() {
		return nil
	}
	codes := []int{r.read(width(f.levels() - 1)), r.read(width(f.levels() - 1))}
	for _, class := range f.partitions {
		choices := 0
		if class.master != nil {
			choices = class.master.entry(r)
		}
		for range class.points {
			code := 0
			if book := class.books[choices%len(class.books)]; book != nil {
				code = book.entry(r)
			}
			codes, choices = append(codes, code), choices>>class.choiceWidth
		}
	}
	if r.err != nil {
		return nil
	}
	return codes
}

// heights undoes the coding of each point as a step away from the line between its neighbours.
func (f *floor) heights(codes []int) (ys []int, drawn []bool) {
	ys, drawn = slices.Clone(codes), make([]bool, len(codes))
	drawn[0], drawn[1] = true, true
	for i := 2; i < len(codes); i++ {
		low, high := f.neighbours[i][0], f.neighbours[i][1]
		predicted := f.between(low, high, ys[low], ys[high], f.xs[i])
		switch code, above := codes[i], f.levels()-predicted; {
		case code == 0:
			ys[i] = predicted
			continue
		case code >= 2*min(above, predicted) && above > predicted:
			ys[i] = code
		case code >= 2*min(above, predicted):
			ys[i] = f.levels() - code - 1
		case code%2 == 1:
			ys[i] = predicted - (code+1)/2
		default:
			ys[i] = predicted + code/2
		}
		drawn[low], drawn[high], drawn[i] = true, true, true
	}
	return ys, drawn
}

// between returns the height at x of the line from point a at ya to point b at yb.
func (f *floor) between(a, b, ya, yb, x int) int { return ya + (yb-ya)*(x-f.xs[a])/(f.xs[b]-f.xs[a]) }

// gains holds the factor for each height. They rise to 1 in steps of 140/256 dB.
var gains = func() (table [256]float32) {
	for i := range table {
		table[i] = float32(math.Pow(10, float64(i-255)*7/256))
	}
	return table
}()

// apply scales a spectrum by the outline that codes describe.
func (f *floor) apply(spectrum []float32, codes []int) {
	ys, drawn := f.heights(codes)
	from, x := 0, 0
	scale := func(height int) { spectrum[x] *= gains[min(max(height, 0), len(gains)-1)] }
	for _, to := range f.order[1:] {
		if !drawn[to] {
			continue
		}
		for ; x < min(f.xs[to], len(spectrum)); x++ {
			scale(f.between(from, to, ys[from]*f.multiplier, ys[to]*f.multiplier, x))
		}
		from = to
	}
	for ; x < len(spectrum); x++ {
		scale(ys[from] * f.multiplier)
	}
}
