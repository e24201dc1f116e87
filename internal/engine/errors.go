package engine

import (
	"errors"
	"fmt"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/ops"
)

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
