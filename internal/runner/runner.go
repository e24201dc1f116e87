// Package runner is what a pass over data needs from whatever runs its model: the engine, or a runtime.
package runner

import (
	"context"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Runner runs models in the engine's place.
type Runner interface {
	Compile(ctx context.Context, m *ir.Model, opts engine.Options) (Program, error)
}

// Program is a compiled model. Any number of workers may share it.
type Program interface {
	NewWorker() Worker
	// Close frees the program early. A runner frees the rest when it is closed itself.
	Close()
}

// Worker runs one sample at a time, as engine.Worker does.
type Worker interface {
	RunContext(ctx context.Context, inputs []*tensor.Tensor, tap func(index int, t *tensor.Tensor)) ([]*tensor.Tensor, error)
}

// Compile compiles m on r, or on the engine when r is nil.
func Compile(ctx context.Context, r Runner, m *ir.Model, opts engine.Options) (Program, error) {
	if r != nil {
		return r.Compile(ctx, m, opts)
	}
	plan, err := engine.Compile(m, opts)
	if err != nil {
		return nil, err
	}
	return onEngine{plan}, nil
}

type onEngine struct{ plan *engine.Plan }

func (e onEngine) NewWorker() Worker { return e.plan.NewWorker() }

func (onEngine) Close() {}
