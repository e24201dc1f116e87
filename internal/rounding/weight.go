package rounding

import (
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Weight is a float tensor seen as a matrix of outputs by inputs, in the order of quant.Matrix.
type Weight struct {
	*tensor.Tensor
	matrix quant.Matrix
	// byInput is set when the outputs of one input lie side by side, as in MatMul's weight.
	byInput bool
	taps    int
}

// NewWeight views t, whose output channels lie along its first axis or, if it is a matrix, along either.
// taps is the size of a convolution's window, or 1.
func NewWeight(t *tensor.Tensor, axis, taps int) Weight {
	return Weight{Tensor: t, matrix: quant.NewMatrix(t.Shape, axis, taps), byInput: axis == 1, taps: taps}
}

// Outputs returns the number of output channels.
func (w Weight) Outputs() int { return w.matrix.Rows }

// Inputs returns the number of weights of one output channel.
func (w Weight) Inputs() int { return w.matrix.Columns() }

// Select returns a float32 copy of some outputs, with a row for each.
func (w Weight) Select(outputs []int) Weight {
	rows, size := tensor.New(w.Type, len(outputs), w.Inputs()), w.Type.Size()
	for i, output := range outputs {
		for input := range w.Inputs() {
			copy(rows.Bytes[(i*w.Inputs()+input)*size:][:size], w.Bytes[w.matrix.Index(output, input)*size:])
		}
	}
	return NewWeight(tensor.Cast(rows, tensor.Float32), 0, 1)
}

// StripWidth is how many output channels are worked on at once: whole tiles of the matrix kernels, and few enough
// for a block of them to stay in the nearest caches.
const StripWidth = 192

// Strip is a run of output channels.
type Strip struct{ First, Count int }

// Width is Count, filled up to whole vectors.
func (s Strip) Width() int { return roundUp(s.Count, kernels.GridLanes) }

// Strips divides count output channels, from the first on.
func Strips(first, count int) []Strip {
	var all []Strip
	for at := 0; at < count; at += StripWidth {
		all = append(all, Strip{first + at, min(StripWidth, count-at)})
	}
	return all
}

// run returns successive elements of the tensor.
func (w Weight) run(at, count int) *tensor.Tensor {
	size := w.Type.Size()
	return &tensor.Tensor{Type: w.Type, Shape: []int{count}, Bytes: w.Bytes[at*size:][:count*size]}
}

// Load fills dst with a row for each input from the given one on, and a column for each output of the strip.
// Whatever lies beyond the weight is zero.
func (w Weight) Load(dst []float32, s Strip, input int) {
	width := s.Width()
	rows := min(len(dst)/width, w.Inputs()-input)
	if s.Count < width || rows*width < len(dst) {
		clear(dst)
	}
	switch {
	case w.byInput && w.Type == tensor.Float32:
		values := w.Floats()
		for r := range rows {
			copy(dst[r*width:][:s.Count], values[w.matrix.Index(s.First, input+r):])
		}
	case w.byInput:
		for r := range rows {
			tensor.CastInto(tensor.Vector(dst[r*width:][:s.Count]...), w.run(w.matrix.Index(s.First, input+r), s.Count))
		}
	case w.taps == 1 && w.Type == tensor.Float32:
		kernels.Transpose(dst, width, w.Floats()[w.matrix.Index(s.First, input):], w.Inputs(), s.Count, rows)
	default:
		w.gather(dst, s, input, rows)
	}
}

func (w Weight) gather(dst []float32, s Strip, input, rows int) {
	from, count := input, rows
	if w.taps > 1 {
		from, count = 0, w.Inputs()
	}
	values := tensor.New(tensor.Float32, count)
	for c := range s.Count {
		tensor.CastInto(values, w.run((s.First+c)*w.Inputs()+from, count))
		for r, row := 0, values.Floats(); r < rows; r++ {
			dst[r*s.Width()+c] = row[w.matrix.Index(0, input+r)-from]
		}
	}
}

// band is a rectangle of the matrix that is one stretch of the tensor's memory.
type band struct {
	strips        []Strip
	input, inputs int
	memory        *tensor.Tensor
}

// bandInputs is the least height of a band of inputs: enough 4-bit integers to fill a cache line.
const bandInputs = 128

// bands divides the weight so that a mapped one can be read once and released bit by bit.
func (w Weight) bands(block int) []band {
	var all []band
	if !w.byInput {
		for _, s := range Strips(0, w.Outputs()) {
			all = append(all, band{[]Strip{s}, 0, w.Inputs(), w.run(s.First*w.Inputs(), s.Count*w.Inputs())})
		}
		return all
	}
	height, across := roundUp(bandInputs, block), Strips(0, w.Outputs())
	for input := 0; input < w.Inputs(); input += height {
		rows := min(height, w.Inputs()-input)
		all = append(all, band{across, input, rows, w.run(input*w.Outputs(), rows*w.Outputs())})
	}
	return all
}

func (b band) release() { onnxio.Release(b.memory) }

// Same reports whether two weights are one matrix, though one may store its transpose.
func Same(a, b Weight) bool {
	if a.Type != b.Type || a.Outputs() != b.Outputs() || a.Inputs() != b.Inputs() {
		return false
	}
	if a.Tensor == b.Tensor && a.byInput == b.byInput {
		return true
	}
	// Different weights differ at once, so most calls touch little memory.
	x, y := make([]float32, bandInputs*StripWidth), make([]float32, bandInputs*StripWidth)
	defer onnxio.Release(a.Tensor)
	defer onnxio.Release(b.Tensor)
	for i, s := range Strips(0, a.Outputs()) {
		x, y := x[:bandInputs*s.Width()], y[:bandInputs*s.Width()]
		for input := 0; input < a.Inputs(); input += bandInputs {
			a.Load(x, s, input)
			b.Load(y, s, input)
			if !slices.Equal(x, y) {
				return false
			}
		}
		if i%stripsBetweenReleases == stripsBetweenReleases-1 {
			onnxio.Release(a.Tensor)
			onnxio.Release(b.Tensor)
		}
	}
	return true
}

// stripsBetweenReleases keeps some megabytes of a mapped table resident, without a system call for each strip.
const stripsBetweenReleases = 16
