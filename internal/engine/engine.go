// Package engine runs models. Compile copies a graph, inlines its functions, folds its constants and fuses
// its nodes into an immutable Plan; each Worker then runs that plan on buffers of its own. Shapes and types
// are resolved at run time, so a model need declare neither.
package engine

import (
	"errors"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// Options say what to compile.
type Options struct {
	// Taps are the values, in subgraphs too, that Run hands to its callback. Fusion never hides them.
	Taps []*ir.Value
	// Supplied are node outputs, in subgraphs too, whose readers get what Worker.Supply returns instead. A tap on one
	// still sees what was computed.
	Supplied []*ir.Value
	// Inputs and Outputs, when either is set, select the part of the main graph between them.
	// Outputs default to the graph's own, and Inputs to its feeds.
	Inputs, Outputs []*ir.Value
	// Threads is how many cores one operator may use; 0 means 1.
	Threads int
	// Stream trades speed for memory: no copy of a weight is kept, and a mapped one is released after each use.
	Stream bool
	// Partial leaves out the nodes that are Unreachable, with their taps and outputs.
	Partial bool
}

// Plan is a compiled model. Any number of workers may share it.
type Plan struct {
	main *block
	// constants has an entry for every slot, which is nil unless its value is known before the run.
	constants []*tensor.Tensor
	threads   int
	supplied  []int
}

// Compile plans a run of m, which it does not change.
func Compile(m *ir.Model, opts Options) (*Plan, error) {
	p, err := lower(m, opts)
	if err != nil {
		return nil, err
	}
	p.stream = opts.Stream
	if err := p.optimize(passes); err != nil {
		return nil, err
	}
	return p.schedule(opts.Threads)
}

// Check returns one error that lists everything in m that the engine cannot run. It reads no weights.
func Check(m *ir.Model) error { return check(m, Options{}) }

// CheckReachable is Check for a partial run.
func CheckReachable(m *ir.Model) error { return check(m, Options{Partial: true}) }

func check(m *ir.Model, opts Options) error {
	p, err := lower(m, opts)
	if err != nil {
		return err
	}
	for _, v := range p.graph.Initializers() {
		v.Const = nil
	}
	_, err = p.schedule(1)
	return err
}

// Unsupported returns the findings of Check, one for each kind of fault.
func Unsupported(m *ir.Model) []string {
	err := Check(m)
	if refused := new(refusals); errors.As(err, &refused) {
		return refused.lines()
	}
	if err != nil {
		return []string{err.Error()}
	}
	return nil
}

// Evaluate runs one operator of m that holds no subgraph: see ops.Evaluate.
func Evaluate(m *ir.Model, n *ir.Node, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
	return ops.Evaluate(n, m.Opsets.Version(n.Domain), inputs)
}
