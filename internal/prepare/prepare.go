// Package prepare simplifies a float model and decides, with a reason, how each of its nodes is quantized.
package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/algo/gptq"
	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/ops"
	"qtool/internal/plan"
	"qtool/internal/prepare/place"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/runner"
	"qtool/internal/text"
)

// Options say what to prepare a model for.
type Options struct {
	Backend *backend.Backend
	Recipe  *recipe.Recipe
	// Data is nil when there are no samples.
	Data *dataset.Set
	Jobs int
	// Spill, which may be nil, takes the large constants that are computed. It must stay open while the model is in use.
	Spill    *onnxio.Spill
	Progress text.Progress
	Memo     Memo
	Journal  Journal
	// Runner traces the samples. It is nil for the engine.
	Runner runner.Runner
}

// preparer is a model on its way through the passes.
type preparer struct {
	*rewrite.Context
	Options
	ctx      context.Context
	selector *recipe.Selector
	// plan is nil until the layers are placed.
	plan *plan.Plan
	rounding
}

type pass struct {
	name string
	run  func(*preparer) error
	// when is nil for a pass that always runs.
	when func(Options) bool
}

func from(run func(*rewrite.Context) error) func(*preparer) error {
	return func(p *preparer) error { return run(p.Context) }
}

// passes is the whole of prepare: first Rewrite's stage, then Plan's. Every pass keeps the float result.
var passes = struct{ rewrite, plan []pass }{rewrite: []pass{
	{"inline functions", from(rewrite.InlineFunctions), nil},
	{"check operators", (*preparer).checkOperators, runsOnEngine},
	{"keep optional inputs", from(rewrite.KeepOptionalInputs), nil},
	{"lift constants", from(rewrite.LiftConstants), nil},
	{"widen half floats", (*preparer).widenHalves, quantizesActivations},
	{"narrow doubles", (*preparer).narrowDoubles, nil},
	{"fold constants", from(rewrite.FoldConstants), nil},
	{"upgrade opset", (*preparer).upgradeOpset, nil},
	{"unfuse weighted operators", from(rewrite.UnfuseWeighted), nil},
	{"spell out the axes of Pad", from(rewrite.SpellOutPadAxes), nil},
	{"remove no-ops", from(rewrite.RemoveNoOps), nil},
	{"normalise products", from(rewrite.NormalizeProducts), nil},
	{"adopt trained scales", (*preparer).adoptTrained, nil},
	{"respell operators", (*preparer).respell, respells},
	{"normalise Gemm", from(rewrite.NormalizeGemm), quantizesActivations},
	{"fold biases", from(rewrite.FoldBias), quantizesActivations},
	{"part biases that add axes", from(rewrite.PartWideningBias), quantizesActivations},
	{"fold BatchNormalization", from(rewrite.FoldBatchNorm), foldsBatchNorm},
	{"fold padding", from(rewrite.FoldPad), nil},
	{"drop unit dilations", from(rewrite.DropUnitDilations), nil},
	{"fuse normalisations", from(rewrite.FuseComposites), fusesNormalisations},
	{"fuse activations", from(rewrite.FuseActivations), reforms},
	{"fold affine", from(rewrite.FoldAffine), foldsAffine},
	{"pool means", from(rewrite.PoolMeans), poolsMeans},
	{"balance channels", (*preparer).balance, calibrates},
	{"look up crossed weights", from(rewrite.LookUpCrossed), onlyWeights},
	{"find types", (*preparer).findTypes, nil},
	{"merge clamps", from(rewrite.MergeClamps), calibrates},
}, plan: []pass{
	{"suit activations to integers", (*preparer).suitIntegers, reforms},
	{"split the vocabulary", (*preparer).splitVocabulary, hasBudget},
	{"place layers", (*preparer).placeLayers, nil},
	{"upgrade opset for the types", (*preparer).upgradeForTypes, nil},
	{"tie weights", (*preparer).tieWeights, nil},
	{"have AWQ scale channels", (*preparer).joinAWQ, scalesForBlocks},
	{"have other grids rounded to", (*preparer).joinBudget, hasBudget},
	{"round with GPTQ", (*preparer).roundWithGPTQ, nil},
	{"spend the budget of bits", (*preparer).spendBudget, hasBudget},
}}

func scalesForBlocks(o Options) bool { return recipe.On(o.Recipe.Steps.AWQ) }

func hasBudget(o Options) bool { return o.Recipe.BitsPerWeight > 0 }

func quantizesActivations(o Options) bool { return o.Recipe.Default.Mode != plan.WeightOnly }

func runsOnEngine(o Options) bool { return o.Runner == nil && (o.Data != nil || calibrates(o)) }

func onlyWeights(o Options) bool { return !quantizesActivations(o) }

func calibrates(o Options) bool { return o.Recipe.Calibrates() }

func foldsBatchNorm(o Options) bool {
	return quantizesActivations(o) && o.Backend.Fuses(backend.FoldBatchNorm)
}

func foldsAffine(o Options) bool { return calibrates(o) && recipe.On(o.Recipe.Steps.FoldAffine) }

func reforms(o Options) bool { return calibrates(o) && recipe.On(o.Recipe.Steps.Reform) }

// fusesNormalisations includes a model in 16 bits, since the fused operators sum in float32.
func fusesNormalisations(o Options) bool {
	return reforms(o) || place.RemainderType(o.Backend, o.Recipe).IsHalf() && recipe.On(o.Recipe.Steps.Reform)
}

func poolsMeans(o Options) bool {
	return reforms(o) && slices.Contains(o.Backend.Rewrites, "pool-means")
}

// Plan plans the quantization of a model that Rewrite has been through.
func Plan(ctx context.Context, m *ir.Model, opts Options) (*plan.Plan, error) {
	p := &preparer{Context: &rewrite.Context{Model: m}, Options: opts, ctx: ctx, selector: opts.Recipe.Selector()}
	if err := p.run(passes.plan); err != nil {
		return nil, err
	}
	gptq.Store(p.Context, p.weights)
	return p.plan, nil
}

// Rewrite runs the passes that come before any layer is placed.
func Rewrite(ctx context.Context, m *ir.Model, opts Options) error {
	if plan.IsPrepared(m) {
		return errors.New("this model is already prepared; give the float model, or go on with qtool calibrate")
	}
	if err := cmp.Or(checkOpset(m, opts.Backend), place.CheckFormats(opts.Backend, opts.Recipe)); err != nil {
		return err
	}
	opts.Recipe = RecipeForRewrite(opts.Recipe)
	p := &preparer{Context: rewrite.NewContext(m), Options: opts, ctx: ctx, selector: opts.Recipe.Selector()}
	p.Keep = p.selector.Kept
	if m.ConstantBytes() > largeModel {
		p.Aside = opts.Spill
	}
	return p.run(passes.rewrite)
}

// checkOpset refuses a model whose result the target would not load, since no pass lowers an opset.
func checkOpset(m *ir.Model, b *backend.Backend) error {
	opset, newest := m.Opsets.Version(""), cmp.Or(b.Runtime.MaxOpset, ops.NewestOpset)
	if opset > ops.NewestOpset {
		return fmt.Errorf("opset %d is newer than qtool knows; export the model at opset %d or lower", opset, newest)
	}
	if opset > newest {
		return fmt.Errorf("%s does not load a quantized model of opset %d; export the model at opset %d or lower", b.Name, opset, newest)
	}
	return nil
}

func (p *preparer) run(stage []pass) error {
	for _, pass := range stage {
		if err := p.ctx.Err(); err != nil {
			return err
		}
		if pass.when != nil && !pass.when(p.Options) {
			continue
		}
		if err := cmp.Or(pass.run(p), p.Err()); err != nil {
			return err
		}
		p.Model.Graph.Prune()
		if err := p.Model.Check(); err != nil {
			return fmt.Errorf("internal error: the pass %q broke the graph: %w", pass.name, err)
		}
	}
	return nil
}

// largeModel is the size, in bytes, above which rewritten weights wait in a file rather than in memory.
const largeModel = 1 << 30

func (p *preparer) checkOperators() error { return engine.CheckReachable(p.Model) }

// place plans for what the engine can reach, unless a runtime will calibrate in its stead.
func (p *preparer) place(r *recipe.Recipe) (*plan.Plan, error) {
	if p.Runner != nil {
		return place.Plan(p.Model, p.Backend, r)
	}
	return place.PlanAround(engine.Unreachable(p.Model), p.Model, p.Backend, r)
}

func (p *preparer) placeLayers() (err error) {
	p.plan, err = p.place(p.Recipe)
	return err
}
