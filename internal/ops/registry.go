// Package ops implements ONNX operators, looked up by domain, type and opset.
package ops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
)

// Kernel computes one node's outputs. Workers share it, so it keeps no state of its own between calls.
type Kernel func(c *Call) error

// Builder reads a node's attributes and constant inputs, once, and returns its kernel.
type Builder func(s *Spec) (Kernel, error)

// Entry is one implementation, valid from opset Since until the next entry for the same operator.
type Entry struct {
	Domain, Op string
	Since      int
	build      Builder
}

// FusedDomain holds the operators that only the engine's own fusions make. No file has them.
const FusedDomain = "qtool.fused"

var registry = map[[2]string][]Entry{}

func register(op string, since int, build Builder) { registerIn("", op, since, build) }

func registerIn(domain, op string, since int, build Builder) {
	key := [2]string{domain, op}
	entries := append(registry[key], Entry{domain, op, since, build})
	slices.SortFunc(entries, func(a, b Entry) int { return b.Since - a.Since })
	registry[key] = entries
}

// Entries lists every implementation that a model can use, by domain, operator and opset.
func Entries() []Entry {
	var all []Entry
	for key, entries := range registry {
		if key[0] != FusedDomain {
			all = append(all, entries...)
		}
	}
	slices.SortFunc(all, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Domain, b.Domain), cmp.Compare(a.Op, b.Op), a.Since-b.Since)
	})
	return all
}

// plainKernel is the Builder of an operator that has no attributes.
func plainKernel(k Kernel) Builder { return func(*Spec) (Kernel, error) { return k, nil } }

// ErrUnsupported marks an operator that has no implementation at the model's opset.
var ErrUnsupported = errors.New("unsupported operator")

// Build returns the kernel for n under the rules of opset.
func Build(n *ir.Node, opset int) (Kernel, error) {
	entries := registry[[2]string{n.Domain, n.Op}]
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Since <= opset })
	if i < 0 {
		return nil, fmt.Errorf("%w %s (opset %d)", ErrUnsupported, n.FullOp(), opset)
	}
	s := NewSpec(n, opset)
	kernel, err := entries[i].build(s)
	if err = s.Finish(err); err != nil {
		return nil, err
	}
	return kernel, nil
}
