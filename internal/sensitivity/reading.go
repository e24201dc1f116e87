package sensitivity

import (
	"math"
	"slices"

	"qtool/internal/audio"
	"qtool/internal/dataset"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// reading is one judged value on one sample. It is the only place that says what signal and noise are.
type reading struct {
	// values are as the model gave them.
	values []float32
	// ignored lists the stretches that do not count: padded positions, and masked elements.
	ignored [][2]int
	// row is the length of the rows that are centred, or 0.
	row int
	// offset is the part of a row's mean error that centring leaves.
	offset float32
	// discrete values, such as labels, are either right or wrong: each has a signal of 1.
	discrete bool
	// levels is set for sound. Each has a signal of 1, so an error of a tenth in every amplitude is 20 dB.
	levels *audio.Levels
	signal float64
}

// reader makes readings. Its padding must have seen the sample's feed.
type reader struct {
	padding *dataset.Padding
	buffer  []float32
}

// maskedBeyond is the size from which an element is taken for a mask, such as the lowest float on a logit.
const maskedBeyond = 1e30

// elements returns the numbers in a tensor or a sequence.
func elements(t *tensor.Tensor) (values []float32) {
	if tensor.Castable(t.Type) {
		return t.Floats()
	}
	for _, item := range t.Items {
		values = append(values, elements(item)...)
	}
	return values
}

// read returns a reading that shares the storage of t.
func (r *reader) read(t *tensor.Tensor, as Output) reading {
	if as.Waveform && t.Len() >= audio.ShortestSound {
		levels := audio.LevelsOf(t.Floats())
		return reading{values: t.Floats(), levels: &levels, signal: float64(levels.Cells())}
	}
	out := reading{values: elements(t), ignored: r.paddedStretches(t), discrete: t.Type.IsInteger() || t.Type == tensor.Bool}
	if as.Centred && t.Rank() > 0 && t.Shape[t.Rank()-1] > 1 {
		out.row = t.Shape[t.Rank()-1]
	}
	for at := 0; at < len(out.values); at++ {
		at += kernels.NextOutside(out.values[at:], -maskedBeyond, maskedBeyond)
		if last := len(out.ignored) - 1; at < len(out.values) && last >= 0 && out.ignored[last][1] == at {
			out.ignored[last][1]++
		} else if at < len(out.values) {
			out.ignored = append(out.ignored, [2]int{at, at + 1})
		}
	}
	r.buffer = append(r.buffer[:0], out.values...)
	if out.discrete {
		kernels.Add(r.buffer, []float32{0}, []float32{1})
	}
	out.signal = out.power(r.buffer)
	if as.ReadsOffset {
		out.offset = offsetWeight
	}
	return out
}

// offsetWeight lies between a Softmax, to which an offset is nothing, and a sigmoid or a regression, to which it is an
// error like any other. The model does not say which of them follows.
const offsetWeight = 0.5

// paddedStretches has Padding strip the positions' numbers, to learn which it leaves out of t.
func (r *reader) paddedStretches(t *tensor.Tensor) (stretches [][2]int) {
	if t.Len() == 0 || r.padding.Strip(t) == t {
		return nil
	}
	numbers := tensor.New(tensor.Int32, append(slices.Clone(t.Shape[:min(t.Rank()-1, 2)]), 1)...)
	for i := range numbers.Len() {
		tensor.Data[int32](numbers)[i] = int32(i)
	}
	size, next := t.Len()/numbers.Len(), 0
	for _, kept := range append(r.padding.Strip(numbers).Ints(), numbers.Len()) {
		if kept > next {
			stretches = append(stretches, [2]int{next * size, kept * size})
		}
		next = kept + 1
	}
	return stretches
}

// project takes out of values, laid out like the reading's own, what is no part of signal or noise.
func (r *reading) project(values []float32) {
	clearIgnored := func() {
		for _, stretch := range r.ignored {
			clear(values[stretch[0]:stretch[1]])
		}
	}
	clearIgnored()
	if r.row == 0 {
		return
	}
	counts := slices.Repeat([]int{r.row}, len(values)/r.row)
	// A masked element may lie in a padded position too, whose row is all zeros whatever its count.
	for _, stretch := range r.ignored {
		for at := stretch[0]; at < stretch[1]; at = (at/r.row + 1) * r.row {
			counts[at/r.row] -= min(stretch[1], (at/r.row+1)*r.row) - at
		}
	}
	for i, count := range counts {
		row := values[i*r.row:][:r.row]
		kernels.Affine(row, row, 1, (r.offset-1)*kernels.Sum(row)/float32(max(count, 1)))
	}
	clearIgnored()
}

// power overwrites values, and returns the sum of squares of the part that counts.
func (r *reading) power(values []float32) float64 {
	r.project(values)
	if kernels.NextOutside(values, -math.MaxFloat32, math.MaxFloat32) < len(values) {
		return math.Inf(1)
	}
	return Dot(values, values)
}

// noise returns the power of the difference between got and the reading. It is infinite if got is not finite where
// the reading is. A result of another size, such as a list with one more detection, has lost all of the signal.
func (r *reader) noise(want *reading, got []float32) float64 {
	if len(got) != len(want.values) {
		return want.signal
	}
	if want.levels != nil && kernels.NextOutside(got, -math.MaxFloat32, math.MaxFloat32) == len(got) {
		heard := want.levels.Beside(got)
		differences := heard.Minus(*want.levels)
		r.buffer = heard.Gradient(got, differences)
		return Dot(differences, differences)
	}
	r.buffer = resized(r.buffer, len(got))
	kernels.Sub(r.buffer, got, want.values)
	if want.discrete {
		kernels.Clamp(r.buffer, r.buffer, -1, 1)
	}
	return want.power(r.buffer)
}
