package engine

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// panicError turns what a kernel or builder panicked with into an error. Kernels panic with an error of their
// own to refuse a size, and leave malformed inputs to Go's bounds checks.
func panicError(r any) error {
	if err, ok := r.(error); ok && !errors.As(err, new(runtime.Error)) {
		return err
	}
	return fmt.Errorf("the inputs or attributes do not fit the operator (%v)", r)
}

// nodeError names the node that failed, and the types and shapes that it was given.
func nodeError(n *ir.Node, inputs []*tensor.Tensor, err error) error {
	if n.Domain == ops.FusedDomain {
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

// refusals is the error that lists the nodes for which there is no kernel, grouped by cause.
type refusals struct {
	causes []string
	nodes  map[string][]*ir.Node
}

func (r *refusals) add(n *ir.Node, err error) {
	cause := strings.ReplaceAll(err.Error(), "\n", "; ")
	if !errors.Is(err, ops.ErrUnsupported) {
		cause = n.FullOp() + ": " + cause
	}
	if r.nodes == nil {
		r.nodes = map[string][]*ir.Node{}
	}
	if r.nodes[cause] == nil {
		r.causes = append(r.causes, cause)
	}
	r.nodes[cause] = append(r.nodes[cause], n)
}

func (r *refusals) lines() []string {
	lines := make([]string, len(r.causes))
	for i, cause := range r.causes {
		nodes := r.nodes[cause]
		lines[i] = fmt.Sprintf("%s, in %s", cause, nodes[0])
		if len(nodes) > 1 {
			lines[i] += fmt.Sprintf(" and %d more", len(nodes)-1)
		}
	}
	return lines
}

func (r *refusals) Error() string {
	return "the model cannot be run:\n  " + strings.Join(r.lines(), "\n  ")
}
