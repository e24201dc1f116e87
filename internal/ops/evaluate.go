package ops

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Evaluate builds n's kernel and runs it once, on ordinary memory. Inputs are nil where n leaves one out.
// Nothing overwrites the results, though they may share storage with the inputs.
func Evaluate(n *ir.Node, opset int, inputs []*tensor.Tensor) (results []*tensor.Tensor, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = PanicError(r)
		}
		if err != nil {
			results, err = nil, NodeError(n, inputs, err)
		}
	}()
	kernel, err := Build(n, opset)
	if err != nil {
		return nil, err
	}
	if results, err = Apply(kernel, len(n.Outputs()), inputs...); err != nil {
		return nil, err
	}
	return results, CheckProduced(n, results)
}

// CheckProduced makes sure that a kernel made every output of n that is read.
func CheckProduced(n *ir.Node, results []*tensor.Tensor) error {
	for i, v := range n.Outputs() {
		if results[i] == nil && v != nil && !v.Unused() {
			return fmt.Errorf("unsupported output %d", i)
		}
	}
	return nil
}

// PanicError turns what a kernel or builder panicked with into an error. Kernels panic with an error of their
// own to refuse a size, and leave malformed inputs to Go's bounds checks.
func PanicError(r any) error {
	if err, ok := r.(error); ok && !errors.As(err, new(runtime.Error)) {
		return err
	}
	return fmt.Errorf("the inputs or attributes do not fit the operator (%v)", r)
}

// NodeError names the node that failed, and the types and shapes that it was given.
func NodeError(n *ir.Node, inputs []*tensor.Tensor, err error) error {
	if n.Domain == FusedDomain {
		n = &ir.Node{Name: n.Name, Op: "fused " + n.Op}
	}
	const most = 8
	var given []string
	for _, t := range inputs {
		if len(given) == most {
			given = append(given, "...")
			break
		}
		if t != nil {
			given = append(given, t.String())
		}
	}
	if len(given) == 0 {
		return fmt.Errorf("%s: %w", n, err)
	}
	return fmt.Errorf("%s on %s: %w", n, strings.Join(given, ", "), err)
}
