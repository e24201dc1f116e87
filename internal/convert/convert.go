// Package convert turns a prepared model, its plan and its statistics into encodings, and has emit write those.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"

	"golang.org/x/sync/errgroup"

	"qtool/internal/convert/emit"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// DefaultObserver chooses ranges when neither the recipe nor Options names a method.
const DefaultObserver = "mse"

// Options are the choices that can wait until after calibration.
type Options struct {
	// Form defaults to the backend's first.
	Form plan.Form
	// Observer replaces the recipe's default, but not its rules.
	Observer string
	// Jobs is the number of cores to use; 0 means all.
	Jobs int
	emit.Options
}

// Summary says what Apply did.
type Summary struct {
	emit.Written
	Form plan.Form
	// Layers is the plan's list, less what the statistics sent back to float.
	Layers   []plan.Layer
	Choice   *plan.Choice
	Coverage Coverage
	// Caches and Remainder are the plan's.
	Caches    []plan.Cache
	Remainder *plan.Remainder
}

// encoder chooses the encodings of one model, which it does not change.
type encoder struct {
	*emit.Encoded
	opts     Options
	ctx      context.Context
	model    *ir.Model
	stats    *observe.Stats
	warnings []string
	// initializers are the main graph's, by name.
	initializers map[string]*tensor.Tensor
	quantizers   quantizerSet
}

// Apply quantizes m in place. stats may be nil when the plan observes nothing.
func Apply(ctx context.Context, m *ir.Model, p *plan.Plan, stats *observe.Stats, opts Options) (*Summary, error) {
	encoded, warnings, err := Encode(ctx, m, p, stats, opts)
	if err != nil {
		return nil, err
	}
	coverage := measureCoverage(m, encoded.Layers)
	written, err := emit.Write(ctx, m, encoded, opts.Options)
	if err != nil {
		return nil, err
	}
	written.Warnings = append(warnings, written.Warnings...)
	summary := &Summary{Written: *written, Form: encoded.Form, Choice: p.Choice, Coverage: coverage, Caches: p.Caches, Remainder: p.Remainder}
	for _, l := range encoded.Layers {
		summary.Layers = append(summary.Layers, *l.Layer)
	}
	return summary, nil
}

// Encode is the half of Apply that changes nothing: it chooses ranges, rounds weights and corrects biases.
func Encode(ctx context.Context, m *ir.Model, p *plan.Plan, stats *observe.Stats, opts Options) (_ *emit.Encoded, warnings []string, _ error) {
	if stats == nil && len(p.Observed) > 0 {
		return nil, nil, errors.New("this plan needs statistics from calibration")
	}
	e := &encoder{Encoded: &emit.Encoded{Plan: p}, opts: opts, ctx: ctx, model: m, stats: stats, initializers: map[string]*tensor.Tensor{}}
	for _, v := range m.Graph.Initializers() {
		e.initializers[v.Name] = v.Const
	}
	e.RoundBlocks = e.roundBlocks
	e.chooseForm()
	e.bindLayers()
	for _, step := range []func() error{e.placeQuantizers, e.chooseRanges, e.encodeConstants} {
		if err := cmp.Or(step(), ctx.Err()); err != nil {
			return nil, nil, err
		}
	}
	return e.Encoded, e.warnings, nil
}

func (e *encoder) chooseForm() {
	e.Form = cmp.Or(e.opts.Form, e.Plan.Forms[0])
	if !slices.Contains(e.Plan.Forms, e.Form) {
		e.warnf("%s cannot load the %s format, so the model is written as %s", e.Plan.Backend, e.Form, e.Plan.Forms[0])
		e.Form = e.Plan.Forms[0]
	}
}

func (e *encoder) warnf(format string, args ...any) {
	e.warnings = append(e.warnings, fmt.Sprintf(format, args...))
}

func (e *encoder) threads() int { return cmp.Or(e.opts.Jobs, runtime.GOMAXPROCS(0)) }

// inParallel calls work on every item, and returns the error of the first item that failed.
func inParallel[T any](e *encoder, items []T, work func(T) error) error {
	var group errgroup.Group
	group.SetLimit(e.threads())
	errs := make([]error, len(items))
	for i, item := range items {
		group.Go(func() error {
			debug.SetPanicOnFault(true) // a mapped model may be cut short
			defer func() {
				if r := recover(); r != nil {
					errs[i] = fmt.Errorf("internal error at %v: %v", item, r)
				}
			}()
			if errs[i] = e.ctx.Err(); errs[i] == nil {
				errs[i] = work(item)
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), cmp.Or(errs...))
}
