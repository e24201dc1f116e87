package choose

import (
	"context"
	"fmt"
	"math"
	"slices"

	"qtool/internal/convert/emit"
	"qtool/internal/dataset"
	"qtool/internal/kernels"
	"qtool/internal/memory"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

// source is one cause of error, with the noise that it alone puts on the outputs as a ratio to their signal.
type source struct {
	terms sensitivity.Source
	noise float64
}

func (s *Space) newSource(terms ...sensitivity.Term) *source {
	s.sources = append(s.sources, &source{terms: terms})
	return s.sources[len(s.sources)-1]
}

// leastDraws is the number of sets of random signs that a measurement rests on, however few the samples are.
const leastDraws = 8

// Measure finds the noise of every source on more samples, and averages it with what earlier ones gave.
func (s *Space) Measure(ctx context.Context, data *dataset.Set) error {
	all := make([]sensitivity.Source, len(s.sources))
	for i, source := range s.sources {
		all[i] = source.terms
	}
	step, done := s.Progress.Start("measuring sensitivity", data.Len())
	defer done()
	lacking := max(leastDraws-s.samples, 1)
	opts := sensitivity.Options{Jobs: s.Jobs, Progress: step, Draws: (lacking + data.Len() - 1) / data.Len()}
	noises, err := sensitivity.Measure(ctx, s.Model, data, all, opts)
	if err != nil {
		return err
	}
	s.samples += data.Len()
	for i, source := range s.sources {
		// Noise as large as the signal has ruined the outputs, and any more of it would only drown the other sources.
		noise := noises[i]
		if !(noise < ruinousNoise) {
			noise = ruinousNoise
		}
		source.noise += (noise - source.noise) * float64(data.Len()) / float64(s.samples)
	}
	return nil
}

// EndMeasuring lets go of the errors, which are as large as the quantized weights.
func (s *Space) EndMeasuring() {
	for _, source := range s.sources {
		source.terms = nil
	}
	memory.Dropped(int64(s.Model.ConstantBytes()) / 4)
}

const ruinousNoise = 100

func (s *Space) quantizerSource(q *emit.Quantizer) *source {
	source := s.newSource(sensitivity.Term{Value: q.Value, Error: func(dst []float32, x *tensor.Tensor) {
		roundingError(dst, x.Floats(), q.Format, q.Params)
	}})
	s.sourceOf[q] = source
	return source
}

func roundingError(dst, x []float32, f quant.Format, p quant.Params) {
	f.RoundTrip(dst, x, p)
	kernels.Sub(dst, dst, x)
}

// neverClips discounts the noise of a range that is found on every run. A static range does most of its harm on the
// rare samples that overrun it, which a few measured ones seldom include.
const neverClips = 0.25

// listSources gives each option the errors that it has besides those of the quantizers around it.
func (s *Space) listSources() error {
	defer func() { s.buffer = nil }()
	for _, n := range s.nodes {
		for i, l := range n.layers {
			weights, err := s.weightSource(l)
			if err != nil {
				return err
			}
			n.options[0].errors = append(n.options[0].errors, s.staticErrors(l)...)
			for _, o := range n.options {
				planned := o.layers[i]
				if weights != nil && planned.Mode != plan.Float {
					o.errors = append(o.errors, weighted{weights, weightNoiseFactor(l.Layer, planned)})
				}
				if input := s.inputSource(l, planned); input != nil {
					o.errors = append(o.errors, weighted{input, neverClips})
				}
			}
		}
	}
	return nil
}

// inBlocks is the part of a weight's noise that blocks leave: a few dozen weights span less than a row does once that
// has made room for pairs. Layers of trained decoders give 0.2 to 0.4.
const inBlocks = 0.25

// weightNoiseFactor compares the noise of a lifted layer's weights with that of the measured one's. Each further bit
// halves the steps. Other differences between modes are small beside that of the activations.
func weightNoiseFactor(measured, lifted *plan.Layer) float64 {
	factor := math.Pow(4, float64(weightBits(measured)-weightBits(lifted)))
	if w := lifted.Weight(); w != nil && w.InBlocks() && !measured.Weight().InBlocks() {
		factor *= inBlocks
	}
	return factor
}

// staticErrors are those of a static layer's constants. One that only moves integers also takes back the noise of its
// output's quantizer, since that rounds nothing which its input's has not.
func (s *Space) staticErrors(l *emit.Layer) (errors []weighted) {
	for _, o := range l.Inputs {
		if o.Role == plan.ConstantRole {
			errors = append(errors, weighted{s.newSource(s.codesTerm(o)), 1})
		}
	}
	if output := s.sourceOf[l.Result]; l.Output == plan.Shared && output != nil {
		errors = append(errors, weighted{output, -1})
	}
	return errors
}

// codesTerm keeps the error of an operand's codes in their place, since it takes no more memory than they do.
func (s *Space) codesTerm(o *emit.Operand) sensitivity.Term {
	v, codes := o.Use.Value(), o.Codes
	o.Codes = nil
	return sensitivity.KeptTerm(sensitivity.Point{Value: v, Reader: o.Use.Node}, func(dst []float32, first, end int) {
		o.Encoding.Rows(first, end).Dequantize(dst, codes.Rows(first, end))
		kernels.Sub(dst, dst, v.Const.Rows(first, end).Floats())
	}, &s.buffer)
}

// weightSource returns the error of a layer's rounded weights with its corrected bias, or nil if it has none.
func (s *Space) weightSource(l *emit.Layer) (*source, error) {
	var terms []sensitivity.Term
	for _, o := range l.Weights {
		switch {
		case o.InBlocks():
			blocks, err := s.encoded.RoundBlocks(l)
			if err != nil {
				return nil, fmt.Errorf("the weight %q of %s %w", o.Use.Value().Name, l, err)
			}
			terms = append(terms, sensitivity.Term{Value: o.Use.Value(), Reader: o.Use.Node, Error: func(dst []float32, x *tensor.Tensor) {
				kernels.Sub(dst, blocks.Dequantize(plan.MatrixOf(o.Use)).Floats(), x.Floats())
			}})
		case o.Codes != nil:
			terms = append(terms, s.codesTerm(o))
		}
		if o.Drift != nil {
			terms = append(terms, correctionTerm(o))
		}
	}
	if terms == nil {
		return nil, nil
	}
	return s.newSource(terms...), nil
}

// correctionTerm takes a weight's drift off each channel of its product.
func correctionTerm(o *emit.Operand) sensitivity.Term {
	correction := make([]float32, len(o.Drift))
	for i, drift := range o.Drift {
		correction[i] = float32(-drift)
	}
	return sensitivity.Term{Value: o.Use.Node.Output(0), ByShape: true, Error: func(dst []float32, x *tensor.Tensor) {
		if !opinfo.Is(o.Use.Node, opinfo.Convolution) {
			for row := range slices.Chunk(dst, len(correction)) {
				copy(row, correction)
			}
			return
		}
		_, _, pixels := x.Around(1)
		clear(dst)
		for first := 0; first < len(dst); first += pixels {
			plane := dst[first:][:pixels]
			kernels.Affine(plane, plane, 1, correction[first/pixels%len(correction)])
		}
	}}
}

// inputSource returns the error of a layer that finds its input's ranges as it runs, or nil for any other.
func (s *Space) inputSource(l *emit.Layer, planned *plan.Layer) *source {
	x, w := l.RootNode.Input(0), planned.Weight()
	if w == nil || !opinfo.Is(l.RootNode, opinfo.MatrixProduct, opinfo.Recurrent) || x.IsConst() {
		return nil
	}
	term := sensitivity.Term{Value: x, Reader: l.RootNode}
	switch {
	case planned.Mode == plan.Dynamic:
		term.Error = func(dst []float32, x *tensor.Tensor) { fittedError(dst, x.Floats(), planned.Activation.Format) }
	case w.RoundsInput():
		term.Error = func(dst []float32, x *tensor.Tensor) { blockError(dst, x, w.Scheme.Block) }
	default:
		return nil
	}
	return s.newSource(term)
}

func fittedError(dst, x []float32, f quant.Format) {
	extent := quant.ExtentOf(x)
	roundingError(dst, x, f, f.Fit(extent.Lo, extent.Hi))
}

func blockError(dst []float32, x *tensor.Tensor, block int) {
	format, values, width := quant.NewFormat(tensor.Int8, true), x.Floats(), x.Shape[x.Rank()-1]
	for row := 0; row < len(values); row += width {
		for first := row; first < row+width; first += block {
			end := min(first+block, row+width)
			fittedError(dst[first:end], values[first:end], format)
		}
	}
}
