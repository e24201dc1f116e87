package verify

import (
	"context"
	"fmt"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/opinfo"
	"qtool/internal/ort"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// Difference is a layer that the runtime and the engine compute differently from the same inputs.
type Difference struct {
	Name string `json:"name"`
	Op   string `json:"op"`
	// SQNR is that of the runtime's result against the engine's.
	SQNR float64 `json:"sqnr_db"`
}

// alike is the SQNR above which two results of a layer count as the same. An 8-bit quantizer gives about 40 dB at
// best, and one value in a hundred rounded the other way gives 9 dB more.
const alike = 45.0

// firstDifference cuts the candidate into layers, and runs each as a model of its own on the engine's values. A logger
// inside the whole model could prevent the very fusion that is at fault. A layer that has its quantizers on both sides
// is fused as it is there, and inherits no error from earlier ones.
func (v *verifier) firstDifference(ctx context.Context) (*Difference, error) {
	cuts := cutsOf(v.candidate.Graph)
	values, err := v.engineValues(ctx, cuts)
	if err != nil {
		return nil, err
	}
	step, done := v.Progress.Start("finding the difference", len(cuts))
	defer done()
	for _, end := range cuts {
		step()
		if end.Producer() == nil || values[end.Name] == nil {
			continue
		}
		layer := layerEndingAt(v.candidate, end.Name, values)
		root := rootOfLayer(layer.ValuesByName()[end.Name]).Root()
		sqnr, err := v.runBoth(ctx, layer, values)
		if err != nil {
			return nil, fmt.Errorf("layer %q, run alone: %w", root.Name, err)
		}
		if sqnr < alike {
			return &Difference{Name: root.Name, Op: root.Op, SQNR: sqnr}, nil
		}
	}
	return nil, nil
}

func isProduct(n *ir.Node) bool {
	return opinfo.IsProduct(n) || qdq.IsIntegerOperator(n) || qdq.IsWeightOnlyOperator(n)
}

// cutsOf lists in graph order the feeds, the outputs, and the computed values that enter a quantizer or a product.
func cutsOf(g *ir.Graph) []*ir.Value {
	cuts := slices.Clone(g.Feeds())
	computed := map[*ir.Value]bool{}
	for _, v := range cuts {
		computed[v] = true
	}
	for n := range g.Nodes() {
		if !slices.ContainsFunc(slices.Concat(n.Inputs(), n.Captures()), func(v *ir.Value) bool { return computed[v] }) {
			continue
		}
		for _, v := range n.Outputs() {
			if v == nil {
				continue
			}
			computed[v] = true
			enters := slices.ContainsFunc(v.Uses(), func(u ir.Use) bool {
				return u.Index == 0 && (qdq.MakesCodes(u.Node) || isProduct(u.Node))
			})
			if v.IsOutput() || enters && !qdq.IsConversion(n) {
				cuts = append(cuts, v)
			}
		}
	}
	return cuts
}

// engineValues returns by name the cuts that hold numbers, on one sample.
func (v *verifier) engineValues(ctx context.Context, cuts []*ir.Value) (map[string]*tensor.Tensor, error) {
	plan, err := engine.Compile(v.candidate, engine.Options{Taps: cuts})
	if err != nil {
		return nil, err
	}
	values := map[string]*tensor.Tensor{}
	return values, v.eachOf(ctx, 1, func(feed []*tensor.Tensor) error {
		_, err := plan.NewWorker().RunContext(ctx, v.ports.Feed(feed), func(i int, t *tensor.Tensor) {
			if tensor.Castable(t.Type) {
				values[cuts[i].Name] = t.Clone()
			}
		})
		return err
	})
}

// layerEndingAt returns the part of m that computes one cut from the others, with the quantizer that follows it.
func layerEndingAt(m *ir.Model, name string, cuts map[string]*tensor.Tensor) *ir.Model {
	m = m.Clone()
	// Before this version, initializers had to be listed as inputs.
	m.IRVersion = max(m.IRVersion, 4)
	var inputs []*ir.Value
	var end *ir.Value
	for _, v := range slices.Collect(m.Graph.Values()) {
		switch {
		case v.Name == name:
			end = v
		case cuts[v.Name] != nil:
			input := &ir.Value{Name: v.Name, Type: ir.TypeOf(cuts[v.Name])}
			v.Name = ""
			v.ReplaceUses(input)
			inputs = append(inputs, input)
		}
	}
	if q := qdq.SoleQuantizer(end); q != nil {
		end = q.Output(0)
		if uses := end.Uses(); len(uses) > 0 && qdq.IsDequantize(uses[0].Node) && uses[0].Node.Graph() == m.Graph {
			end = uses[0].Node.Output(0)
		}
	}
	if end.Name == "" {
		end.Name = ir.NewNames(m).Fresh(name)
	}
	m.Graph.SetInputs(inputs...)
	m.Graph.SetOutputs(end)
	m.Graph.Prune()
	m.Graph.SetInputs(slices.DeleteFunc(slices.Clone(inputs), (*ir.Value).Unused)...)
	m.Identify()
	return m
}

// rootOfLayer returns the product of the layer that ends at a value, or else its last operator that computes.
func rootOfLayer(end *ir.Value) *ir.Node {
	for n := range end.Graph().Nodes() {
		if isProduct(n) {
			return n
		}
	}
	return rootOf(end)
}

// runBoth returns the SQNR of a layer's result in the runtime against that in the engine.
func (v *verifier) runBoth(ctx context.Context, layer *ir.Model, values map[string]*tensor.Tensor) (float64, error) {
	var feed []*tensor.Tensor
	for _, input := range layer.Graph.Feeds() {
		feed = append(feed, values[input.Name])
	}
	plan, err := engine.Compile(layer, engine.Options{})
	if err != nil {
		return 0, err
	}
	want, err := plan.NewWorker().RunContext(ctx, feed, nil)
	if err != nil {
		return 0, err
	}
	session, err := v.Runtime.Open(ctx, layer, ort.Options{})
	if err != nil {
		return 0, err
	}
	defer session.Close()
	got, err := session.RunContext(ctx, feed, nil)
	if err != nil {
		return 0, err
	}
	if got[0].Type == tensor.Absent {
		return metrics.ExactSQNR, nil // a packed type cannot be fetched, and the next layer reads it
	}
	if !slices.Equal(want[0].Shape, got[0].Shape) {
		return -metrics.ExactSQNR, nil
	}
	var d kernels.Differences
	d.Compare(want[0].Floats(), got[0].Floats())
	if d.Broken > 0 {
		return -metrics.ExactSQNR, nil
	}
	return metrics.SQNR(d), nil
}
