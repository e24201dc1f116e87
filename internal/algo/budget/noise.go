package budget

import (
	"fmt"
	"math"
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// sampledOutputs is how many output channels stand for a weight. They tell two grids apart to a few percent.
const sampledOutputs = 32

// profile describes the errors of one weight on each of its rungs. Those of two outputs are independent, and alike
// but for their size, so a few outputs tell how much error a row of input meets.
type profile struct {
	weight *tie.Weight
	rungs  []rung
	// sizes holds each output's mean squared step on the first rung.
	sizes []float32
	// errors has a row for each sampled output of each rung, divided by the root of its size.
	errors *tensor.Tensor
}

// reader is a node that reads a weight.
type reader struct {
	*profile
	node     *ir.Node
	isLookup bool
	// index is its place among the weight's readers.
	index int
}

func (r *reader) input() *ir.Value {
	if r.isLookup {
		return r.node.Input(1)
	}
	return r.node.Input(0)
}

// readersOf leaves out the weights that have no choice, and those that do not multiply the rows of a computed value.
func readersOf(ladder Ladder, weights []*tie.Weight, opts Options) (all []*reader, err error) {
	for _, w := range weights {
		p := &profile{weight: w, rungs: ladder[w]}
		var readers []*reader
		for i, each := range w.WithTied() {
			readers = append(readers, &reader{p, each.Use.Node, each.IsLookup(), i})
		}
		if len(p.rungs) < 2 || slices.ContainsFunc(readers, func(r *reader) bool { return r.input().IsConst() || r.node.Int("transA", 0) != 0 }) {
			continue
		}
		if err := p.sample(opts.Spill); err != nil {
			return nil, fmt.Errorf("the weight %q of %s %w", w.Use.Value().Name, w.Use.Node, err)
		}
		all = append(all, readers...)
	}
	return all, nil
}

func (p *profile) sample(spill *onnxio.Spill) (err error) {
	matrix := p.weight.Matrix()
	defer onnxio.Release(matrix.Tensor)
	own := p.weight.Codes
	if own == nil {
		if own, err = rounding.Nearest(matrix, p.weight.Grid(), 1); err != nil {
			return err
		}
	}
	for scales := range slices.Chunk(own.Scales.Floats(), own.Count()) {
		p.sizes = append(p.sizes, max(kernels.Dot(scales, scales)/float32(len(scales)), leastSize))
	}
	own.Release()
	outputs := make([]int, min(sampledOutputs, matrix.Outputs()))
	for i := range outputs {
		// The shift keeps the sample from the same channel of every head.
		stride := matrix.Outputs() / len(outputs)
		outputs[i] = i*stride + i*7%stride
	}
	few := matrix.Select(outputs)
	p.errors = tensor.New(tensor.Float32, len(p.rungs), len(outputs), matrix.Inputs())
	for i, r := range p.rungs {
		if err := p.sampleRung(p.errors.Floats()[i*few.Len():], r, few, outputs); err != nil {
			return err
		}
	}
	p.errors, err = spill.Keep(p.errors)
	return err
}

// leastSize keeps an output of zeros from dividing by zero.
const leastSize = 1e-30

// sampleRung takes GPTQ's codes where there are any, and otherwise rounds the few outputs as convert will.
func (p *profile) sampleRung(dst []float32, r rung, few rounding.Weight, outputs []int) (err error) {
	codes := p.weight.CodesOn(r[0].Grid())
	isWhole := codes != nil
	if !isWhole {
		if codes, err = rounding.Search(few, r[0].Grid(), 1); err != nil {
			return err
		}
	}
	defer codes.Release()
	values, n := few.Floats(), few.Inputs()
	for i, output := range outputs {
		row := dst[i*n:][:n]
		if isWhole {
			codes.Row(row, output)
		} else {
			codes.Row(row, i)
		}
		kernels.Sub(row, row, values[i*n:][:n])
		kernels.Affine(row, row, 1/sqrt(p.sizes[output]), 0)
	}
	return nil
}

// tally is one reader's noise on one sample, by rung, with what waits for the other half of its product.
type tally struct {
	noise []float64
	ids   []int
	// reach holds, for each row, how much of an error of the usual size in every output reaches the model's outputs.
	// met holds the error that the row meets, for each rung.
	reach, met []float32
}

func (r *reader) add(t *tally, rung int, noise float64) {
	if t.noise == nil {
		t.noise = make([]float64, len(r.rungs))
	}
	t.noise[rung] += noise
}

// takeGradient takes the gradient at the reader's output.
func (r *reader) takeGradient(t *tally, g []float32) {
	if r.isLookup {
		r.lookUp(t, g)
		return
	}
	t.reach = nil
	squares := make([]float32, len(r.sizes))
	for row := range slices.Chunk(g, len(squares)) {
		kernels.Mul(squares, row, row)
		t.reach = append(t.reach, kernels.Dot(squares, r.sizes))
	}
	r.join(t)
}

// takeInput takes a product's input, and the gradient there or nil.
func (r *reader) takeInput(t *tally, x, g []float32) {
	sampled, n := r.errors.Shape[1], r.errors.Shape[2]
	rows, width := len(x)/n, len(r.rungs)*sampled
	products := make([]float32, rows*width)
	kernels.Product{A: kernels.Dense(x, rows, n), B: kernels.Dense(r.errors.Floats(), width, n).T(), C: products}.Run(1)
	onnxio.Release(r.errors)
	t.met = nil
	for errors := range slices.Chunk(products, sampled) {
		t.met = append(t.met, kernels.Dot(errors, errors)/float32(sampled))
	}
	r.join(t)
	byBlock := map[int]float64{}
	for i, rung := range r.rungs {
		if o := rung[r.index]; g != nil && o.RoundsInput() {
			if _, known := byBlock[o.Scheme.Block]; !known {
				byBlock[o.Scheme.Block] = inputNoise(x, g, n, o.Scheme.Block)
			}
			r.add(t, i, byBlock[o.Scheme.Block])
		}
	}
}

func (r *reader) join(t *tally) {
	if t.reach == nil || len(t.met) != len(t.reach)*len(r.rungs) {
		return
	}
	for i, met := range t.met {
		r.add(t, i%len(r.rungs), float64(met)*float64(t.reach[i/len(r.rungs)]))
	}
	t.reach, t.met = nil, nil
}

// inputNoise is that of rounding each block of the input to 8 bits. It grows with the block where one channel is far
// larger than its neighbours.
func inputNoise(x, g []float32, width, block int) (noise float64) {
	for row := 0; row < len(x); row += width {
		for at := row; at < row+width; at += block {
			end := min(at+block, row+width)
			step := float64(max(kernels.Greatest(x[at:end]), -kernels.Least(x[at:end]))) / 127
			noise += step * step / 12 * float64(kernels.Dot(g[at:end], g[at:end]))
		}
	}
	return noise
}

// lookUp takes each row of a table to have the mean error of the sampled ones, column by column, at its own size.
func (r *reader) lookUp(t *tally, g []float32) {
	n := r.errors.Shape[2]
	if len(g) != len(t.ids)*n {
		return
	}
	reach, squares := make([]float32, n), make([]float32, n)
	for i, id := range t.ids {
		row := g[i*n:][:n]
		kernels.Mul(squares, row, row)
		kernels.Affine(squares, squares, r.sizes[(id+len(r.sizes))%len(r.sizes)], 0)
		kernels.Add(reach, reach, squares)
	}
	sampled := r.errors.Shape[1]
	for i := range len(r.rungs) * sampled {
		errors := r.errors.Floats()[i*n:][:n]
		kernels.Mul(squares, errors, errors)
		r.add(t, i/sampled, float64(kernels.Dot(squares, reach))/float64(sampled))
	}
}

func sqrt(x float32) float32 { return float32(math.Sqrt(float64(x))) }
