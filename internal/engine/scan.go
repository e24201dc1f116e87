package engine

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// callBody runs one iteration of a body on ordinary tensors, and returns copies of its results.
func (w *Worker) callBody(b *block, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
	if err := w.countTrip(); err != nil {
		return nil, err
	}
	for i, t := range inputs {
		w.slots[b.inputs[i]].borrow(t)
	}
	if err := w.runBlock(b); err != nil {
		return nil, err
	}
	results := make([]*tensor.Tensor, len(b.outputs))
	for i, slot := range b.outputs {
		results[i] = w.tensor(slot).Clone()
	}
	w.release(b.held...)
	return results, nil
}

// deliver copies results into a step's outputs.
func (w *Worker) deliver(s *step, results []*tensor.Tensor) {
	for i, t := range results {
		out := w.allocate(s.out[i], t.Type, t.Shape)
		out.Items = t.Items
		copy(out.Bytes, t.Bytes)
	}
}

func (sc *scheduler) sequenceMap(spec *ops.Spec) (action, error) {
	body, _, err := sc.body(spec, "body", len(spec.Node.Inputs()), len(spec.Node.Outputs()))
	return func(w *Worker, s *step) error {
		inputs := w.tensors(nil, s.in)
		if inputs[0].Type != tensor.Sequence {
			return fmt.Errorf("the first input must be a sequence, not %s", inputs[0])
		}
		mapped := make([]*tensor.Tensor, len(s.out))
		for j := range mapped {
			mapped[j] = &tensor.Tensor{Type: tensor.Sequence}
		}
		for i := range inputs[0].Items {
			items := slices.Clone(inputs)
			for j, in := range inputs {
				if in.Type != tensor.Sequence {
					continue
				}
				if len(in.Items) != len(inputs[0].Items) {
					return errors.New("the sequences differ in length")
				}
				items[j] = in.Items[i]
			}
			results, err := w.callBody(body, items)
			if err != nil {
				return err
			}
			for j, t := range results {
				mapped[j].Items = append(mapped[j].Items, t)
			}
		}
		w.deliver(s, mapped)
		return nil
	}, err
}

// course says how Scan goes through one of its inputs or outputs.
type course struct {
	axis     int
	backward bool
}

// position returns the index along the axis that iteration i of n uses.
func (c course) position(i, n int) int {
	if c.backward {
		return n - 1 - i
	}
	return i
}

// scan is a compiled Scan. Its body reads the states and a slice of each scanned input, and writes the states
// and a slice of each other output.
type scan struct {
	body    *block
	states  int
	in, out []course
	rows    []*ir.Value
}

// newScan compiles the body of a Scan whose inputs, states first, are given.
func (sc *scheduler) newScan(spec *ops.Spec, inputs []*ir.Value) (*scan, error) {
	scanned, outputs := spec.Int("num_scan_inputs", 0), len(spec.Node.Outputs())
	states := len(inputs) - scanned
	if scanned < 1 || states < 0 || states > outputs || slices.Contains(inputs, nil) {
		return nil, errors.New("num_scan_inputs does not fit the inputs and outputs")
	}
	body, g, err := sc.body(spec, "body", len(inputs), outputs)
	if err != nil {
		return nil, err
	}
	return &scan{body, states, make([]course, scanned), make([]course, outputs-states), g.Outputs()[states:]}, nil
}

func setCourses(courses []course, axes, directions []int) error {
	if axes != nil && len(axes) != len(courses) || directions != nil && len(directions) != len(courses) {
		return errors.New("the axes or directions do not number the same as what is scanned")
	}
	for i, axis := range axes {
		courses[i].axis = axis
	}
	for i, direction := range directions {
		courses[i].backward = direction != 0
	}
	return nil
}

func (sc *scheduler) scan(spec *ops.Spec) (action, error) {
	k, err := sc.newScan(spec, spec.Node.Inputs())
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		setCourses(k.in, spec.Ints("scan_input_axes"), spec.Ints("scan_input_directions")),
		setCourses(k.out, spec.Ints("scan_output_axes"), spec.Ints("scan_output_directions")))
	return func(w *Worker, s *step) error {
		inputs := w.tensors(nil, s.in)
		length, err := k.length(inputs)
		if err != nil {
			return err
		}
		results, err := k.run(w, inputs, length, length)
		w.deliver(s, results)
		return err
	}, err
}

// batchedScan is Scan as opset 8 has it: everything has a batch axis, and each entry its own length.
func (sc *scheduler) batchedScan(spec *ops.Spec) (action, error) {
	k, err := sc.newScan(spec, spec.Node.Inputs()[1:])
	if err != nil {
		return nil, err
	}
	return func(w *Worker, s *step) error {
		lengths, inputs := w.tensor(s.in[0]), w.tensors(nil, s.in[1:])
		batch := inputs[0].Shape[0]
		if batch == 0 {
			return errors.New("the batch is empty")
		}
		stacked := make([]*tensor.Tensor, len(s.out))
		for b := range batch {
			results, err := k.runEntry(w, inputs, lengths, b)
			for j := 0; err == nil && j < len(results); j++ {
				stacked[j], err = putSlice(stacked[j], results[j], 0, b, batch)
			}
			if err != nil {
				return err
			}
		}
		w.deliver(s, stacked)
		return nil
	}, setCourses(k.in, nil, spec.Ints("directions"))
}

func (k *scan) runEntry(w *Worker, batched []*tensor.Tensor, lengths *tensor.Tensor, b int) ([]*tensor.Tensor, error) {
	inputs := make([]*tensor.Tensor, len(batched))
	for j, t := range batched {
		inputs[j] = takeSlice(t, 0, b)
	}
	full, err := k.length(inputs)
	if err != nil {
		return nil, err
	}
	length := full
	if lengths != nil {
		if length = int(lengths.Int64s()[b]); length < 1 || length > full {
			return nil, fmt.Errorf("the sequence length %d is not between 1 and %d", length, full)
		}
	}
	return k.run(w, inputs, length, full)
}

// length returns the size that the scanned inputs share along their axes.
func (k *scan) length(inputs []*tensor.Tensor) (int, error) {
	length := 0
	for j, t := range inputs[k.states:] {
		axis := k.in[j].axis
		if axis < -t.Rank() || axis >= t.Rank() {
			return 0, fmt.Errorf("axis %d is out of range for %s", axis, t)
		}
		size := t.Shape[(axis+t.Rank())%t.Rank()]
		if j > 0 && size != length {
			return 0, fmt.Errorf("the scanned inputs differ in length: %d and %d", length, size)
		}
		length = size
	}
	return length, nil
}

// run makes length iterations, and pads the scanned outputs with zeros to the full length.
func (k *scan) run(w *Worker, inputs []*tensor.Tensor, length, full int) ([]*tensor.Tensor, error) {
	feed, stacked := slices.Clone(inputs), make([]*tensor.Tensor, len(k.out))
	for i := range length {
		for j, c := range k.in {
			t := inputs[k.states+j]
			feed[k.states+j] = takeSlice(t, (c.axis+t.Rank())%t.Rank(), c.position(i, length))
		}
		results, err := w.callBody(k.body, feed)
		if err != nil {
			return nil, err
		}
		copy(feed, results[:k.states])
		for j, c := range k.out {
			if stacked[j], err = putSlice(stacked[j], results[k.states+j], c.axis, c.position(i, length), full); err != nil {
				return nil, err
			}
		}
	}
	if length == 0 {
		for j, c := range k.out {
			stacked[j] = noRows(k.rows[j].Type, c.axis)
		}
	}
	return append(feed[:k.states], stacked...), nil
}

// takeSlice returns a copy of t at one index of an axis, without that axis.
func takeSlice(t *tensor.Tensor, axis, index int) *tensor.Tensor {
	out := tensor.New(t.Type, slices.Delete(slices.Clone(t.Shape), axis, axis+1)...)
	outer, size, inner := t.Around(axis)
	inner *= t.Type.Size()
	for o := range outer {
		copy(out.Bytes[o*inner:], t.Bytes[(o*size+index)*inner:][:inner])
	}
	return out
}

// putSlice is the reverse of takeSlice. It makes the stack, with the given size along axis, if that is nil.
func putSlice(stack, slice *tensor.Tensor, axis, index, size int) (*tensor.Tensor, error) {
	rank := slice.Rank() + 1
	if axis < -rank || axis >= rank {
		return nil, fmt.Errorf("axis %d is out of range for rank %d", axis, rank)
	}
	axis = (axis + rank) % rank
	shape := slices.Insert(slices.Clone(slice.Shape), axis, size)
	if stack == nil {
		ops.CheckedBytes(slice.Type.Size(), shape...)
		stack = tensor.New(slice.Type, shape...)
	} else if stack.Type != slice.Type || !slices.Equal(stack.Shape, shape) {
		return nil, fmt.Errorf("an iteration gives %s, which cannot be added to %s", slice, stack)
	}
	outer, _, inner := stack.Around(axis)
	inner *= stack.Type.Size()
	for o := range outer {
		copy(stack.Bytes[(o*size+index)*inner:], slice.Bytes[o*inner:][:inner])
	}
	return stack, nil
}
