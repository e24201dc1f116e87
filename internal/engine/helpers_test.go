package engine

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func values(list ...*ir.Value) []*ir.Value { return list }

func floats(list ...float32) *tensor.Tensor { return tensor.Vector(list...) }

func ints(list ...int64) *tensor.Tensor { return tensor.Vector(list...) }

func number(x float32) *tensor.Tensor { return tensor.Scalar(x) }

func compile(t testing.TB, m *ir.Model, opts Options) *Plan {
	t.Helper()
	plan, err := Compile(m, opts)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// results runs a plan twice, so that what it returns was computed in buffers that held something else.
func results(t testing.TB, plan *Plan, inputs ...*tensor.Tensor) (outputs []*tensor.Tensor) {
	t.Helper()
	w := plan.NewWorker()
	for range 2 {
		var err error
		if outputs, err = w.Run(inputs, nil); err != nil {
			t.Fatal(err)
		}
	}
	return outputs
}

func expect(t *testing.T, got []*tensor.Tensor, want ...*tensor.Tensor) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	for i, w := range want {
		if g := got[i]; g.Type != w.Type || !slices.Equal(g.Shape, w.Shape) {
			t.Errorf("output %d is %s, want %s", i, g, w)
		} else if diff := cmp.Diff(w.Floats(), g.Floats(), cmpopts.EquateApprox(1e-5, 1e-5), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("output %d (-want +got):\n%s", i, diff)
		}
	}
}

// expectFailure checks that compiling or running m fails with a message that has all the parts.
func expectFailure(t *testing.T, m *ir.Model, inputs []*tensor.Tensor, parts ...string) {
	t.Helper()
	plan, err := Compile(m, Options{})
	if err == nil {
		_, err = plan.NewWorker().Run(inputs, nil)
	}
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %q, want one with %q", err, part)
		}
	}
}

// operators lists what a plan's main graph runs, taps apart.
func operators(plan *Plan) string {
	var names []string
	for _, s := range plan.main.steps {
		if s.node.Op != tapOp {
			names = append(names, s.node.Op)
		}
	}
	return strings.Join(names, " ")
}

// setForTest changes a limit until the test ends.
func setForTest(t testing.TB, limit *int, value int) {
	old := *limit
	*limit = value
	t.Cleanup(func() { *limit = old })
}
