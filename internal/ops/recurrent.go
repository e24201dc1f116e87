package ops

import (
	"fmt"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// The inputs of RNN, GRU and LSTM.
const (
	recurrentX = iota
	recurrentW
	recurrentR
	recurrentBias
	recurrentLengths
	recurrentHidden
	recurrentMemory
	recurrentPeepholes
)

// recurrence runs a cell over sequences. It is what RNN, GRU and LSTM share.
type recurrence struct {
	gates int
	// step advances the states of a sweep, given the inputs' share of the gates with the bias added.
	step func(w *sweep, gates []float32)
	// bias adds up the two halves of a direction's biases, apart from any that step adds itself.
	bias func(sum, input, recurrent []float32)
	// operand returns the inputs or the hidden state as a product reads them.
	operand    func(values []float32) []float32
	direction  string
	batchFirst bool
	// activations, packedW and packedR have an entry for each direction.
	activations      [][]gateFunction
	packedW, packedR []*kernels.Packed
}

// sweep is one direction's pass over a batch of sequences.
type sweep struct {
	call               *Call
	direction          int
	steps, batch, size int
	activations        []gateFunction
	operand            func([]float32) []float32
	// r is the recurrent weights, transposed.
	r       kernels.Matrix
	packedR *kernels.Packed
	// hidden and memory are the states, one row a sequence. Only LSTM uses memory.
	hidden, memory []float32
	// spare is room for one row of gates a sequence.
	spare []float32
}

func newRecurrence(s *Spec, gates int, activations ...string) *recurrence {
	// The hidden size is read from the weights.
	s.Ignore("hidden_size")
	r := &recurrence{
		gates: gates, direction: s.Choice("direction", "forward", "reverse", "bidirectional"), batchFirst: s.Bool("layout", false),
		bias: kernels.Add, operand: func(values []float32) []float32 { return values },
	}
	r.activations = gateFunctions(s, activations, r.directions())
	r.packedW, r.packedR = r.pack(s.Const(recurrentW)), r.pack(s.Const(recurrentR))
	return r
}

func (r *recurrence) directions() int {
	if r.direction == "bidirectional" {
		return 2
	}
	return 1
}

func (r *recurrence) pack(weights *tensor.Tensor) []*kernels.Packed {
	packed := make([]*kernels.Packed, r.directions())
	if weights != nil && weights.Rank() == 3 && weights.Shape[0] == len(packed) && weights.Type.IsFloat() {
		wide := tensor.Cast(weights, tensor.Float32)
		for d := range packed {
			packed[d] = kernels.Pack(directionWeights(wide, d))
		}
	}
	return packed
}

func directionWeights(weights *tensor.Tensor, d int) kernels.Matrix {
	rows, cols := weights.Shape[1], weights.Shape[2]
	return kernels.Dense(tensor.Data[float32](weights)[d*rows*cols:], rows, cols).T()
}

func (r *recurrence) run(c *Call) error {
	x := c.In[recurrentX]
	if x.Rank() != 3 || c.In[recurrentR].Rank() != 3 {
		return fmt.Errorf("the input %s and the recurrent weights %s must have rank 3", x, c.In[recurrentR])
	}
	steps, batch, size, directions := x.Shape[0], x.Shape[1], c.In[recurrentR].Shape[2], r.directions()
	all, state := []int{steps, directions, batch, size}, []int{directions, batch, size}
	if r.batchFirst {
		steps, batch = batch, steps
		all, state = []int{batch, steps, directions, size}, []int{batch, directions, size}
	}
	for i, want := range [][]int{
		x.Shape, {directions, r.gates * size, x.Shape[2]}, {directions, r.gates * size, size},
		{directions, 2 * r.gates * size}, {batch}, state, state, {directions, 3 * size},
	} {
		if in := c.Input(i); in != nil && !slices.Equal(in.Shape, want) {
			return fmt.Errorf("input %d is %s, where shape %v is wanted", i, in, want)
		}
	}
	lengths := c.intsOf(c.Input(recurrentLengths))
	if lengths == nil {
		lengths = c.ints(batch)
		repeatInto(lengths, []int{steps})
	}
	if err := checkLengths(lengths, steps); err != nil {
		return err
	}
	var outputs [3][]float32
	for i, shape := range [][]int{all, state, state} {
		outputs[i] = tensor.Data[float32](c.Output(i, tensor.Float32, shape...))
		clear(outputs[i])
	}
	for d := range directions {
		r.sweep(&sweep{
			call: c, direction: d, steps: steps, batch: batch, size: size,
			activations: r.activations[d], operand: r.operand, r: directionWeights(c.In[recurrentR], d), packedR: r.packedR[d],
			spare: Scratch[float32](c, batch*r.gates*size),
		}, lengths, outputs)
	}
	return nil
}

// row returns the position of sequence b's row number i of n, in a tensor that has the node's layout.
func (r *recurrence) row(w *sweep, b, i, n int) int {
	if r.batchFirst {
		return b*n + i
	}
	return i*w.batch + b
}

func (r *recurrence) sweep(w *sweep, lengths []int, outputs [3][]float32) {
	width, directions := r.gates*w.size, r.directions()
	projected, gates := r.project(w), Scratch[float32](w.call, w.batch*width)
	w.hidden, w.memory = r.initialState(w, recurrentHidden), r.initialState(w, recurrentMemory)
	time := func(b, step int) int {
		if r.direction == "reverse" || w.direction == 1 {
			return lengths[b] - 1 - step
		}
		return step
	}
	for step := range w.steps {
		// A sequence that has ended runs on with the rest, unread.
		clear(gates)
		for b, length := range lengths {
			if step < length {
				copy(gates[b*width:][:width], projected[r.row(w, b, time(b, step), w.steps)*width:])
			}
		}
		r.step(w, gates)
		for b, length := range lengths {
			hidden := w.hidden[b*w.size:][:w.size]
			if step < length {
				copy(outputs[0][r.row(w, b, time(b, step)*directions+w.direction, w.steps*directions)*w.size:], hidden)
			}
			if last := r.row(w, b, w.direction, directions) * w.size; step == length-1 {
				copy(outputs[1][last:], hidden)
				copy(outputs[2][last:], w.memory[b*w.size:][:w.size])
			}
		}
	}
}

// project returns the share of the inputs and the biases in the gates, for every step at once.
func (r *recurrence) project(w *sweep) []float32 {
	c, x, width := w.call, w.call.In[recurrentX], r.gates*w.size
	p := kernels.Product{
		A: kernels.Dense(r.operand(tensor.Data[float32](x)), w.steps*w.batch, x.Shape[2]),
		B: directionWeights(c.In[recurrentW], w.direction), Packed: r.packedW[w.direction],
		C: Scratch[float32](c, w.steps*w.batch*width),
	}
	if biases := w.parameters(recurrentBias); biases != nil {
		p.Bias = Scratch[float32](c, width)
		r.bias(p.Bias, biases[:width], biases[width:])
	}
	p.Run(c.Threads)
	return p.C
}

func (r *recurrence) initialState(w *sweep, input int) []float32 {
	state := Scratch[float32](w.call, w.batch*w.size)
	clear(state)
	if given := w.call.Input(input); given != nil {
		for b := range w.batch {
			copy(state[b*w.size:][:w.size], tensor.Data[float32](given)[r.row(w, b, w.direction, r.directions())*w.size:])
		}
	}
	return state
}

// parameters returns this direction's row of an optional input, or nil.
func (w *sweep) parameters(input int) []float32 {
	t := w.call.Input(input)
	if t == nil {
		return nil
	}
	return tensor.Data[float32](t)[w.direction*t.Shape[1]:][:t.Shape[1]]
}

// recur adds the hidden state's share to all the gates.
func (w *sweep) recur(gates []float32) {
	kernels.Product{A: kernels.Dense(w.operand(w.hidden), w.batch, w.size), B: w.r, Packed: w.packedR, C: gates, Accumulate: true}.Run(1)
}
