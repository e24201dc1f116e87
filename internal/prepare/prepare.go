// Package prepare simplifies a float model and decides, with a reason, how each of its nodes is quantized.
package prepare

import (
	"context"
	"errors"
	"fmt"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/rewrite"
)

// Options say what to prepare a model for.
type Options struct {
	Backend *backend.Backend
	Recipe  *backend.Recipe
	// Data is nil when there are no samples.
	Data *dataset.Set
	Jobs int
}

// preparer is a model on its way through the passes.
type preparer struct {
	*rewrite.Context
	Options
	ctx      context.Context
	selector *backend.Selector
}

type pass struct {
	name string
	run  func(*preparer) error
	// when is nil for a pass that always runs.
	when func(*preparer) bool
}

func from(run func(*rewrite.Context) error) func(*preparer) error {
	return func(p *preparer) error { return run(p.Context) }
}

// passes is the whole of Rewrite.
var passes = []pass{
	{"inline functions", (*preparer).inline, nil},
	{"lift constants", from(rewrite.LiftConstants), nil},
	{"upgrade opset", func(p *preparer) error { return rewrite.UpgradeOpset(p.Context, perAxisOpset) }, nil},
	{"widen half floats", (*preparer).widenHalves, (*preparer).quantizesActivations},
	{"fold constants", from(rewrite.FoldConstants), nil},
	{"remove no-ops", from(rewrite.RemoveNoOps), nil},
	{"drop unit dilations", from(rewrite.DropUnitDilations), nil},
	{"adopt trained scales", (*preparer).adoptTrained, nil},
	{"normalise Gemm", from(rewrite.NormalizeGemm), (*preparer).quantizesActivations},
	{"fold padding", from(rewrite.FoldPad), nil},
	{"fold biases", from(rewrite.FoldBias), nil},
	{"fold BatchNormalization", from(rewrite.FoldBatchNorm), func(p *preparer) bool { return p.Backend.Fuses(backend.FoldBatchNorm) }},
	{"trace types", (*preparer).traceTypes, (*preparer).hasData},
}

// The opsets in which Q/DQ gained scales along an axis, and 16-bit, 4-bit and blocked types.
const (
	perAxisOpset   = 13
	wideTypesOpset = 21
)

// Run rewrites m, plans its quantization and stores the plan in it.
func Run(ctx context.Context, m *ir.Model, opts Options) (*plan.Plan, error) {
	if err := Rewrite(ctx, m, opts); err != nil {
		return nil, err
	}
	p, err := Place(m, opts.Backend, opts.Recipe)
	if err == nil && needsWideTypes(p) && m.Opsets.Version("") < wideTypesOpset {
		if err := rewrite.UpgradeOpset(rewrite.NewContext(m), wideTypesOpset); err != nil {
			return nil, err
		}
		m.Graph.Prune()
		infer.Types(m)
		p, err = Place(m, opts.Backend, opts.Recipe)
	}
	if err != nil {
		return nil, err
	}
	return p, p.Store(m)
}

// Rewrite runs the passes that keep the float result.
func Rewrite(ctx context.Context, m *ir.Model, opts Options) error {
	if plan.IsPrepared(m) {
		return errors.New("this model is already prepared; give the float model, or go on with qtool calibrate")
	}
	p := &preparer{Context: rewrite.NewContext(m), Options: opts, ctx: ctx, selector: opts.Recipe.Selector()}
	p.Keep = p.selector.Kept
	if p.hasData() || p.calibrates() {
		if err := engine.Check(m); err != nil {
			return err
		}
	}
	for _, pass := range passes {
		if err := ctx.Err(); err != nil {
			return err
		}
		if pass.when != nil && !pass.when(p) {
			continue
		}
		if err := pass.run(p); err != nil {
			return err
		}
		m.Graph.Prune()
		if err := m.Check(); err != nil {
			return fmt.Errorf("internal error: the pass %q broke the graph: %w", pass.name, err)
		}
		infer.Types(m)
	}
	return nil
}

// inline expands local functions, and checks the recipe's selectors while every node that they may name still exists.
func (p *preparer) inline() error {
	var userNodes []ir.Source
	note := func() {
		for n := range p.Model.Nodes() {
			userNodes = append(userNodes, n.Sources...)
		}
	}
	note()
	if err := rewrite.InlineFunctions(p.Context); err != nil {
		return err
	}
	note()
	return p.selector.Check(userNodes)
}

func (p *preparer) hasData() bool { return p.Data != nil }

func (p *preparer) calibrates() bool {
	return p.Recipe.Default.Mode == "" || p.Recipe.Default.Mode == plan.Static
}

func (p *preparer) quantizesActivations() bool { return p.Recipe.Default.Mode != plan.WeightOnly }

func needsWideTypes(p *plan.Plan) bool {
	for _, l := range p.Layers {
		if l.Activation.Scheme.Type.Bits() > 8 || l.Weight != nil && (l.Weight.Scheme.Type.Bits() != 8 || l.Weight.Block > 0) {
			return true
		}
	}
	for _, end := range p.Boundary {
		if end.Activation.Scheme.Type.Bits() > 8 {
			return true
		}
	}
	return false
}
