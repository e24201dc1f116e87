package observe

import (
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Observer gathers the statistics of one worker. Once warm it allocates nothing.
type Observer struct {
	targets []Target
	tensors []*Tensor
	// current holds each target's extremes in this sample; a value in a loop is seen many times.
	current []extent
	samples int
	// random is seeded from the sample's content, so what is drawn depends on neither order nor worker.
	random random

	// lo, hi and sum hold the figures of each row or column of the tensor in hand.
	lo, hi, sum []float32
	draws       []float32
	wide        tensor.Tensor
}

// NewObserver returns an observer of the targets.
func NewObserver(targets []Target) *Observer {
	return &Observer{targets: targets, tensors: make([]*Tensor, len(targets)), current: slices.Repeat([]extent{nothing}, len(targets))}
}

// Begin starts a sample. seed should be a hash of its content.
func (o *Observer) Begin(seed uint64) { o.random = random(seed) }

// End finishes a sample.
func (o *Observer) End() {
	o.samples++
	for i, e := range o.current {
		if t := o.tensors[i]; !e.empty() {
			t.extent.cover(e)
			t.samples++
			t.lows.add(float64(e.lo))
			t.highs.add(float64(e.hi))
		}
		o.current[i] = nothing
	}
}

// Extremes returns a target's extremes in the finished samples.
func (o *Observer) Extremes(target int) (lo, hi float32) {
	if o.tensors[target] == nil {
		return 0, 0
	}
	return o.tensors[target].Extremes()
}

// Stats returns what has been observed. The observer must not be used afterwards.
func (o *Observer) Stats() *Stats {
	s := &Stats{Samples: o.samples, tensors: map[string]*Tensor{}}
	for i, t := range o.tensors {
		if t != nil {
			s.tensors[o.targets[i].Name] = t
		}
	}
	return s
}

// Observe adds one value of a target, and keeps nothing of it.
func (o *Observer) Observe(target int, value *tensor.Tensor) {
	if o.tensors[target] == nil {
		o.tensors[target] = &Tensor{Type: value.Type, Rank: value.Rank(), extent: nothing}
	}
	t := o.tensors[target]
	t.see(value.Type, value.Rank())
	if !value.Type.IsFloat() || !tensor.Castable(value.Type) || value.Len() == 0 {
		return
	}
	x, current := o.floats(value), &o.current[target]
	bulk := o.countBulk(&t.bins, x)
	if n := rowLength(t, value, o.targets[target].ChannelAxis); n > 1 {
		o.addRows(t, current, bulk, x, n)
		return
	}
	o.addColumns(t, current, x)
	if bulk != everything {
		addOutside(&t.bins, x, bulk)
	}
}

func (o *Observer) floats(value *tensor.Tensor) []float32 {
	if value.Type == tensor.Float32 {
		return tensor.Data[float32](value)
	}
	o.wide.Type, o.wide.Shape, o.wide.Bytes = tensor.Float32, value.Shape, resized(o.wide.Bytes, 4*value.Len())
	tensor.CastInto(&o.wide, value)
	return tensor.Data[float32](&o.wide)
}

func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

const (
	// plainRow is the length of the rows that a tensor without channels is cut into.
	plainRow = 512
	// maxChannels bounds the size of a tensor's statistics.
	maxChannels = 1 << 20
)

// rowLength readies t's channels for value, and returns the number of neighbouring elements that share a channel.
func rowLength(t *Tensor, value *tensor.Tensor, channelAxis *int) int {
	if channelAxis == nil {
		return plainRow
	}
	axis := *channelAxis
	if axis < 0 {
		axis += value.Rank()
	}
	if axis < 0 || axis >= value.Rank() || value.Shape[axis] > maxChannels {
		t.dropChannels()
		return plainRow
	}
	_, channels, inner := value.Around(axis)
	if t.expectChannels(channels); t.varied {
		return plainRow
	}
	return inner
}

// addRows takes x as rows of n that go through t's channels in turn; the last may be short. Only a row whose
// extremes are outside the bulk is searched for the tail, and blocks are small so that it is then still in cache.
func (o *Observer) addRows(t *Tensor, current *extent, bulk extent, x []float32, n int) {
	const blockLength = 4096
	for c := 0; len(x) > 0; {
		n = min(n, len(x))
		rows := max(1, min(blockLength, len(x))/n)
		o.lo, o.hi, o.sum = resized(o.lo, rows), resized(o.hi, rows), resized(o.sum, rows)
		kernels.RowStats(x[:rows*n], n, o.lo, o.hi, o.sum)
		for r := range rows {
			if e := o.addLine(t, current, r, c, line{x, n, 1}); e.lo < bulk.lo || e.hi > bulk.hi {
				addOutside(&t.bins, x[:n], bulk)
			}
			if x, c = x[n:], c+1; c >= len(t.channels) {
				c = 0
			}
		}
	}
}

// addColumns takes x as rows of one element for each of t's channels.
func (o *Observer) addColumns(t *Tensor, current *extent, x []float32) {
	// A float32 sum of this many terms is still accurate.
	const blockRows = 1024
	n := len(t.channels)
	o.lo, o.hi, o.sum = resized(o.lo, n), resized(o.hi, n), resized(o.sum, n)
	for block := range slices.Chunk(x, blockRows*n) {
		copy(o.lo, block)
		copy(o.hi, block)
		copy(o.sum, block)
		kernels.ColumnStats(block[n:], o.lo, o.hi, o.sum)
		rows := len(block) / n
		for c := range n {
			o.addLine(t, current, c, c, line{block[c:], rows, n})
		}
	}
}

// line is a row or a column: count elements of x, stride apart.
type line struct {
	x             []float32
	count, stride int
}

// addLine adds a line of channel c, whose figures the kernels left at index i, and returns its extremes.
func (o *Observer) addLine(t *Tensor, current *extent, i, c int, l line) extent {
	e, sum, count := extent{o.lo[i], o.hi[i]}, float64(o.sum[i]), l.count
	if !finite(o.sum[i]) {
		e, sum, count = l.finiteFigures()
		t.NonFinite += uint64(l.count - count)
	}
	t.Count += uint64(count)
	current.cover(e)
	if t.channels != nil {
		ch := &t.channels[c]
		ch.extent.cover(e)
		ch.count += uint64(count)
		ch.sum.add(sum)
	}
	return e
}

// finiteFigures is the slow way, for lines that hold NaN or an infinity or whose sum overflows float32.
func (l line) finiteFigures() (e extent, sum float64, count int) {
	e = nothing
	for i := range l.count {
		if v := l.x[i*l.stride]; finite(v) {
			e.cover(extent{v, v})
			sum += float64(v)
			count++
		}
	}
	return e, sum, count
}

func finite(v float32) bool { return math.Float32bits(v)>>23&0xff != nonFinite }
