package ops

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"qtool/internal/kernels"
)

func init() {
	register("RNN", 7, inFloat32(buildRNN))
	register("GRU", 7, inFloat32(buildGRU))
	register("LSTM", 7, inFloat32(buildLSTM))
}

func buildRNN(s *Spec) (Kernel, error) {
	r, clip := newRecurrence(s, 1, "Tanh"), gateClip(s)
	r.step = func(w *sweep, gates []float32) {
		w.recur(gates)
		w.activations[0](w.hidden, clip(gates))
	}
	return r.run, nil
}

func buildLSTM(s *Spec) (Kernel, error) { return newLSTM(s).run, nil }

func newLSTM(s *Spec) *recurrence {
	r, clip, coupled := newRecurrence(s, 4, "Sigmoid", "Tanh", "Tanh"), gateClip(s), s.Bool("input_forget", false)
	r.step = func(w *sweep, gates []float32) {
		w.recur(gates)
		n, peepholes := w.size, w.parameters(recurrentPeepholes)
		for b := range w.batch {
			row, memory, hidden := gates[4*n*b:], w.memory[n*b:][:n], w.hidden[n*b:][:n]
			open := func(k int) []float32 {
				gate := row[k*n:][:n]
				if peepholes != nil {
					addProducts(gate, peepholes[k*n:], memory)
				}
				w.activations[0](gate, clip(gate))
				return gate
			}
			input, forget, candidate := open(0), open(2), row[3*n:][:n]
			w.activations[1](candidate, clip(candidate))
			for i := range memory {
				if coupled {
					forget[i] = 1 - input[i]
				}
				memory[i] = forget[i]*memory[i] + input[i]*candidate[i]
			}
			w.activations[2](hidden, memory)
			for i, output := range open(1) {
				hidden[i] *= output
			}
		}
	}
	return r
}

func addProducts(sum, a, b []float32) {
	for i := range sum {
		sum[i] += a[i] * b[i]
	}
}

type gruCell struct {
	clip func([]float32) []float32
	// linearFirst applies the reset gate after the recurrent weights and their bias, as PyTorch does.
	linearFirst bool
}

func buildGRU(s *Spec) (Kernel, error) {
	r, cell := newRecurrence(s, 3, "Sigmoid", "Tanh"), gruCell{gateClip(s), s.Bool("linear_before_reset", false)}
	if r.step = cell.step; cell.linearFirst {
		r.bias = func(sum, input, recurrent []float32) {
			copy(sum, input)
			n := len(sum) / 3 * 2
			kernels.Add(sum[:n], input[:n], recurrent[:n])
		}
	}
	return r.run, nil
}

func (g gruCell) step(w *sweep, gates []float32) {
	n, shares := w.size, w.spare
	clear(shares)
	w.recur(shares)
	for b := range w.batch {
		row, share, hidden := gates[3*n*b:][:3*n], shares[3*n*b:][:3*n], w.hidden[n*b:][:n]
		kernels.Add(row[:2*n], row[:2*n], share[:2*n])
		w.activations[0](row[:2*n], g.clip(row[:2*n]))
		update, reset, candidate := row[:n], row[n:2*n], row[2*n:]
		g.addReset(w, candidate, reset, share[2*n:], hidden)
		w.activations[1](candidate, g.clip(candidate))
		for i, z := range update {
			hidden[i] = (1-z)*candidate[i] + z*hidden[i]
		}
	}
}

// addReset adds to the candidate as much of the hidden state's share as the reset gate lets through.
func (g gruCell) addReset(w *sweep, candidate, reset, share, hidden []float32) {
	n := w.size
	if g.linearFirst {
		if biases := w.parameters(recurrentBias); biases != nil {
			kernels.Add(share, share, biases[5*n:])
		}
		addProducts(candidate, reset, share)
		return
	}
	clear(share)
	addProducts(share, reset, hidden)
	kernels.Product{A: kernels.Dense(share, 1, n), B: kernels.Dense(w.r.Data[2*n*n:], n, n).T(), C: candidate, Accumulate: true}.Run(1)
}

// gateClip returns a function that bounds the inputs of a gate, in place.
func gateClip(s *Spec) func([]float32) []float32 {
	bounded, bound := s.Has("clip"), s.Float("clip", 0)
	return func(values []float32) []float32 {
		if bounded {
			kernels.Clamp(values, values, -bound, bound)
		}
		return values
	}
}

// A gateFunction is an activation; dst may be src.
type gateFunction func(dst, src []float32)

// rareGates are the activations other than Sigmoid and Tanh, with the defaults of the parameters that each takes.
var rareGates = map[string]struct {
	defaults []float32
	f        func(x, alpha, beta float64) float64
}{
	"relu":        {nil, func(x, _, _ float64) float64 { return max(x, 0) }},
	"softsign":    {nil, func(x, _, _ float64) float64 { return x / (1 + math.Abs(x)) }},
	"softplus":    {nil, func(x, _, _ float64) float64 { return softplus64(x) }},
	"leakyrelu":   {[]float32{0.01}, func(x, a, _ float64) float64 { return max(x, 0) + a*min(x, 0) }},
	"elu":         {[]float32{1}, func(x, a, _ float64) float64 { return max(x, 0) + a*math.Expm1(min(x, 0)) }},
	"affine":      {[]float32{1, 0}, func(x, a, b float64) float64 { return a*x + b }},
	"scaledtanh":  {[]float32{1, 1}, func(x, a, b float64) float64 { return a * math.Tanh(b*x) }},
	"hardsigmoid": {[]float32{0.2, 0.5}, func(x, a, b float64) float64 { return min(max(a*x+b, 0), 1) }},
	"thresholdedrelu": {[]float32{1}, func(x, a, _ float64) float64 {
		if x > a {
			return x
		}
		return 0
	}},
}

// gateFunctions reads the activations of each direction. Those that take an alpha or a beta use them up in order.
func gateFunctions(s *Spec, defaults []string, directions int) [][]gateFunction {
	names := attr(s, "activations", slices.Repeat(defaults, directions))
	given := [2][]float32{attr[[]float32](s, "activation_alpha", nil), attr[[]float32](s, "activation_beta", nil)}
	if len(names) < len(defaults)*directions {
		s.err = fmt.Errorf("the activations %q are too few", names)
	}
	functions := make([]gateFunction, len(names))
	for i, name := range names {
		functions[i] = gateFunctionOf(strings.ToLower(name), &given)
		if functions[i] == nil {
			s.err = fmt.Errorf("unsupported activation %q", name)
		}
	}
	return slices.Collect(slices.Chunk(functions, len(defaults)))
}

func gateFunctionOf(name string, given *[2][]float32) gateFunction {
	gate, ok := rareGates[name]
	if !ok {
		return map[string]gateFunction{"sigmoid": kernels.Sigmoid, "tanh": kernels.Tanh}[name]
	}
	var params [2]float32
	for k := range copy(params[:], gate.defaults) {
		if len(given[k]) > 0 {
			params[k], given[k] = given[k][0], given[k][1:]
		}
	}
	return func(dst, src []float32) {
		for i, x := range src {
			dst[i] = float32(gate.f(float64(x), float64(params[0]), float64(params[1])))
		}
	}
}
