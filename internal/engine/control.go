package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// maxTrips bounds the iterations of all loops in one run together, so that an endless loop ends in an error.
// Only tests change it.
var maxTrips = 10_000_000

// control compiles a node that holds subgraphs.
func (sc *scheduler) control(n *ir.Node) (action, error) {
	spec := ops.NewSpec(n, sc.opset(n))
	var run action
	var err error
	switch {
	case n.Op == "If":
		run, err = sc.branch(spec)
	case n.Op == "Loop":
		run, err = sc.loop(spec)
	case n.Op == "SequenceMap":
		run, err = sc.sequenceMap(spec)
	case spec.Opset < 9:
		run, err = sc.batchedScan(spec)
	default:
		run, err = sc.scan(spec)
	}
	return run, spec.Finish(err)
}

// body compiles a graph attribute, which must have the given numbers of inputs and outputs.
func (sc *scheduler) body(spec *ops.Spec, name string, inputs, outputs int) (*block, *ir.Graph, error) {
	spec.Ignore(name)
	g := ir.AttrOr[*ir.Graph](spec.Node, name, nil)
	if g == nil {
		return nil, nil, fmt.Errorf("attribute %q is missing", name)
	}
	if len(g.Inputs()) != inputs || len(g.Outputs()) != outputs {
		return nil, nil, fmt.Errorf("%s has %d inputs and %d outputs, where the node needs %d and %d",
			name, len(g.Inputs()), len(g.Outputs()), inputs, outputs)
	}
	return sc.block(g), g, nil
}

func (sc *scheduler) branch(spec *ops.Spec) (action, error) {
	outputs := len(spec.Node.Outputs())
	whenTrue, _, errTrue := sc.body(spec, "then_branch", 0, outputs)
	whenFalse, _, errFalse := sc.body(spec, "else_branch", 0, outputs)
	return func(w *Worker, s *step) error {
		holds, err := truth(w.tensor(s.in[0]))
		if err != nil {
			return err
		}
		taken := whenFalse
		if holds {
			taken = whenTrue
		}
		if err := w.runBlock(taken); err != nil {
			return err
		}
		for i, slot := range taken.outputs {
			w.share(s.out[i], slot)
		}
		w.release(taken.held...)
		return nil
	}, errors.Join(errTrue, errFalse)
}

func truth(t *tensor.Tensor) (bool, error) {
	if t.Type != tensor.Bool || t.Len() != 1 {
		return false, fmt.Errorf("the condition must be a single bool, not %s", t)
	}
	return t.Bytes[0] != 0, nil
}

// countTrip is called before each iteration of any loop.
func (w *Worker) countTrip() error {
	if w.trips++; w.trips > maxTrips {
		return fmt.Errorf("loops ran beyond the limit of %d iterations", maxTrips)
	}
	return w.ctx.Err()
}

// loop is a compiled Loop. Its body reads the iteration, the condition and the carried values, and writes the
// condition, the carried values and one row of each stacked output.
type loop struct {
	body    *block
	carried int
	// rows are the declared types of the stacked outputs' rows.
	rows []*ir.Value
}

func (sc *scheduler) loop(spec *ops.Spec) (action, error) {
	n := spec.Node
	carried := len(n.Inputs()) - 2
	if carried < 0 || carried > len(n.Outputs()) || slices.Contains(n.Inputs()[2:], nil) {
		return nil, errors.New("needs a count and a condition, which may be empty, and an output for each carried value")
	}
	body, g, err := sc.body(spec, "body", 2+carried, 1+len(n.Outputs()))
	if err != nil {
		return nil, err
	}
	l := &loop{body: body, carried: carried, rows: g.Outputs()[1+carried:]}
	return l.run, nil
}

// run keeps the carried values in the node's own outputs between iterations.
func (l *loop) run(w *Worker, s *step) error {
	limit, going, err := loopBounds(w.tensor(s.in[0]), w.tensor(s.in[1]))
	if err != nil {
		return err
	}
	for i, slot := range s.in[2:] {
		w.share(s.out[i], slot)
	}
	var trip int64
	for ; going && trip < limit; trip++ {
		if going, err = l.iterate(w, s, trip); err != nil {
			return err
		}
	}
	if trip == 0 {
		for i, row := range l.rows {
			w.slots[s.out[l.carried+i]].borrow(noRows(row.Type, 0))
		}
	}
	return nil
}

func loopBounds(count, condition *tensor.Tensor) (limit int64, going bool, err error) {
	limit, going = math.MaxInt64, true
	if count != nil {
		if count.Type != tensor.Int64 || count.Len() != 1 {
			return 0, false, fmt.Errorf("the trip count must be a single int64, not %s", count)
		}
		if limit = count.Int64s()[0]; condition == nil && limit > int64(maxTrips) {
			return 0, false, fmt.Errorf("a trip count of %d is beyond the limit of %d iterations", limit, maxTrips)
		}
	}
	if condition != nil {
		going, err = truth(condition)
	}
	return limit, going, err
}

// iterate runs the body once. Like ONNX Runtime, it heeds the body's condition even when the node has none.
func (l *loop) iterate(w *Worker, s *step, trip int64) (going bool, err error) {
	if err := w.countTrip(); err != nil {
		return false, err
	}
	b := l.body
	tensor.Data[int64](w.allocate(b.inputs[0], tensor.Int64, nil))[0] = trip
	var conditionShape []int
	if condition := w.tensor(s.in[1]); condition != nil {
		conditionShape = condition.Shape
	}
	w.allocate(b.inputs[1], tensor.Bool, conditionShape).Bytes[0] = 1
	for i, slot := range s.out[:l.carried] {
		w.share(b.inputs[2+i], slot)
		w.release(slot)
	}
	if err := w.runBlock(b); err != nil {
		return false, err
	}
	for i, slot := range b.outputs[1:] {
		if i < l.carried {
			w.share(s.out[i], slot)
		} else if err := w.appendRow(s.out[i], int(trip), w.tensor(slot)); err != nil {
			return false, err
		}
	}
	going, err = truth(w.tensor(b.outputs[0]))
	w.release(b.held...)
	return going, err
}

// appendRow stores row at the given index along a new first axis of a slot, which grows as need be.
func (w *Worker) appendRow(slot, index int, row *tensor.Tensor) error {
	stack := &w.slots[slot]
	if index == 0 {
		w.allocate(slot, row.Type, row.Shape)
		stack.Shape, stack.Bytes = slices.Insert(stack.Shape, 0, 0), stack.Bytes[:0]
	} else if row.Type != stack.Type || !slices.Equal(row.Shape, stack.Shape[1:]) {
		return fmt.Errorf("iteration %d gives %s, which cannot be added to %s", index, row, &stack.Tensor)
	}
	size := len(stack.Bytes) + len(row.Bytes)
	if size > len(stack.buffer.bytes) {
		larger := w.pool.get(1 << octaveOf(ops.CheckedBytes(1, size)))
		copy(larger.bytes, stack.Bytes)
		w.pool.put(stack.buffer)
		stack.buffer = larger
	}
	copy(stack.buffer.bytes[len(stack.Bytes):], row.Bytes)
	stack.Shape[0], stack.Bytes = index+1, stack.buffer.bytes[:size:size]
	return nil
}

// noRows returns what stacking no rows along axis gives, as far as the rows' declared type tells.
func noRows(row ir.Type, axis int) *tensor.Tensor {
	empty := &tensor.Tensor{Type: row.Elem}
	if empty.Type == tensor.Undefined {
		empty.Type = tensor.Float32
	}
	for _, d := range row.Shape {
		empty.Shape = append(empty.Shape, max(d.Size, 0))
	}
	if axis < 0 {
		axis += len(empty.Shape) + 1
	}
	empty.Shape = slices.Insert(empty.Shape, min(max(axis, 0), len(empty.Shape)), 0)
	ops.CheckedBytes(1, empty.Shape...)
	return empty
}
