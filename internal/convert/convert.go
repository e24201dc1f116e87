// Package convert turns a prepared model, its plan and its statistics into a quantized model.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// DefaultObserver chooses ranges when neither the recipe nor Options names a method.
const DefaultObserver = "mse"

// Options are the choices that can wait until after calibration.
type Options struct {
	// Format defaults to the backend's first.
	Format plan.Form
	// Observer replaces the recipe's default, but not its rules.
	Observer string
	// Jobs is the number of cores to use; 0 means all.
	Jobs int
	// Spill, which may be nil, takes the weights in blocks. It must stay open while the model is in use.
	Spill    *onnxio.Spill
	Progress text.Progress
}

// Summary says what Apply did.
type Summary struct {
	Format plan.Form
	// Layers is the plan's list, less what the statistics sent back to float.
	Layers   []plan.Layer
	Boundary []plan.Port
	Warnings []string
	// BlockWeights counts the weights stored in blocks, and BlockBits the room that they and their scales take.
	BlockWeights int
	BlockBits    float64
}

type converter struct {
	Options
	ctx     context.Context
	model   *ir.Model
	plan    *plan.Plan
	stats   *observe.Stats
	names   *ir.Names
	nodes   map[string]*ir.Node
	summary Summary
	// initializers are the main graph's, by name.
	initializers map[string]*tensor.Tensor

	layers []*layer
	sites  siteSet
	// stored remembers the quantized constants written so far, so that readers with equal needs share one.
	stored map[*ir.Value][]*storedConstant
	// quantizers holds the DynamicQuantizeLinear of each value in each graph.
	quantizers map[valueInGraph]*ir.Node
}

// Apply quantizes m in place. stats may be nil when the plan observes nothing.
func Apply(ctx context.Context, m *ir.Model, p *plan.Plan, stats *observe.Stats, opts Options) (*Summary, error) {
	if stats == nil && len(p.Observed) > 0 {
		return nil, errors.New("this plan needs statistics from calibration")
	}
	c := &converter{
		Options: opts, ctx: ctx, model: m, plan: p, stats: stats, names: ir.NewNames(m), nodes: m.NodesByName(),
		stored: map[*ir.Value][]*storedConstant{}, quantizers: map[valueInGraph]*ir.Node{},
	}
	c.initializers = map[string]*tensor.Tensor{}
	for _, v := range m.Graph.Initializers() {
		c.initializers[v.Name] = v.Const
	}
	for _, step := range []func() error{
		c.chooseFormat,
		c.resolveLayers,
		c.collectSites,
		c.chooseRanges,
		c.roundWeights,
		c.writeActivations,
		c.writeWeights,
		c.writeBlocks,
		c.shieldFloatLayers,
		c.writeBoundary,
		c.lowerToOperators,
	} {
		if err := cmp.Or(step(), ctx.Err()); err != nil {
			return nil, err
		}
	}
	plan.Remove(m)
	m.Graph.Prune()
	if err := m.Check(); err != nil {
		return nil, fmt.Errorf("internal error: convert broke the graph: %w", err)
	}
	return &c.summary, nil
}

func (c *converter) chooseFormat() error {
	if c.Format != "" && !slices.Contains(c.plan.Formats, c.Format) {
		c.warnf("%s cannot load the %s format, so the model is written as %s", c.plan.Backend, c.Format, c.plan.Formats[0])
		c.Format = ""
	}
	c.Format = cmp.Or(c.Format, c.plan.Formats[0])
	c.summary.Format = c.Format
	return nil
}

func (c *converter) warnf(format string, args ...any) {
	c.summary.Warnings = append(c.summary.Warnings, fmt.Sprintf(format, args...))
}

// inParallel calls work on every item, and returns the error of the first item that failed.
func inParallel[T any](c *converter, items []T, work func(T) error) error {
	var group errgroup.Group
	group.SetLimit(cmp.Or(c.Jobs, runtime.GOMAXPROCS(0)))
	errs := make([]error, len(items))
	for i, item := range items {
		group.Go(func() error {
			defer func() {
				if r := recover(); r != nil {
					errs[i] = fmt.Errorf("internal error at %v: %v", item, r)
				}
			}()
			if errs[i] = c.ctx.Err(); errs[i] == nil {
				errs[i] = work(item)
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), cmp.Or(errs...))
}
