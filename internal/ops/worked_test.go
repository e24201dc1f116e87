package ops

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

// workedCase is one node with results that are small enough to work out on paper.
type workedCase struct {
	// op has the prefix "ms." for ONNX Runtime's domain, and opset is the newest when 0.
	op    string
	opset int
	// args are constant inputs, nil for one left out, and attributes.
	args []any
	// want holds the outputs, nil for one not asked for. If fails is set, it is a part of the error instead.
	want  []*tensor.Tensor
	fails string
}

func worked(op string, args ...any) workedCase { return workedCase{op: op, args: args} }

func (w workedCase) at(opset int) workedCase { w.opset = opset; return w }

func (w workedCase) gives(want ...*tensor.Tensor) workedCase { w.want = want; return w }

func (w workedCase) refused(part string) workedCase { w.fails = part; return w }

// results runs the node with poisoned memory, so that an element left unwritten shows.
func (w workedCase) results(outputs int) (out []*tensor.Tensor, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	if w.opset == 0 {
		w.opset = NewestOpset
	}
	op, microsoft := strings.CutPrefix(w.op, "ms.")
	n := irtest.New(w.opset).Node(op, outputs, w.args...)
	if microsoft {
		n.Domain = ir.MicrosoftDomain
	}
	kernel, err := Build(n, w.opset)
	if err != nil {
		return nil, err
	}
	inputs := make([]*tensor.Tensor, len(n.Inputs()))
	for i, v := range n.Inputs() {
		if v != nil {
			inputs[i] = v.Const
		}
	}
	c := &Call{In: inputs, Out: make([]*tensor.Tensor, outputs), Memory: poisonedHeap{heap{inputs}}, Threads: 2}
	return c.Out, kernel(c)
}

type poisonedHeap struct{ heap }

func (h poisonedHeap) Output(_ int, t tensor.DType, shape []int) *tensor.Tensor {
	return &tensor.Tensor{Type: t, Shape: slices.Clone(shape), Bytes: h.Scratch(tensor.Count(shape) * t.Size())}
}

func (poisonedHeap) Scratch(bytes int) []byte { return slices.Repeat([]byte{0xff}, bytes) }

// output returns output i of a node that must run.
func (w workedCase) output(t *testing.T, i int) *tensor.Tensor {
	t.Helper()
	out, err := w.results(i + 1)
	if err != nil {
		t.Fatalf("%s: %v", w.op, err)
	}
	return out[i]
}

func checkWorked(t *testing.T, cases ...workedCase) {
	t.Helper()
	for i, w := range cases {
		got, err := w.results(max(len(w.want), 1))
		if w.fails != "" || err != nil {
			if w.fails == "" || err == nil || !strings.Contains(err.Error(), w.fails) {
				t.Errorf("case %d, %s: error %v, want %q", i, w.op, err, w.fails)
			}
			continue
		}
		for k, want := range w.want {
			near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 1e-4*max(1, math.Abs(float64(b))) }
			if want != nil && (got[k].String() != want.String() || !slices.EqualFunc(got[k].Floats(), want.Floats(), near)) {
				t.Errorf("case %d, %s: output %d is %s %v, want %s %v", i, w.op, k, got[k], got[k].Floats(), want, want.Floats())
			}
		}
	}
}

func reals(values ...float32) *tensor.Tensor { return tensor.Vector(values...) }

func wholes(values ...int64) *tensor.Tensor { return tensor.Vector(values...) }

// counting returns 0, 1, 2... as float32 in a shape.
func counting(shape ...int) *tensor.Tensor {
	values := make([]float32, tensor.Count(shape))
	for i := range values {
		values[i] = float32(i)
	}
	return tensor.Of(values, shape...)
}
