package choose

import (
	"context"
	"slices"

	"gonum.org/v1/gonum/floats"

	"qtool/internal/backend"
	"qtool/internal/cost"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

const (
	// doubt is a factor on the estimated time of integers. The estimates are good to about a tenth, and where the gain
	// is less than that, float is sure not to be slower and is more accurate too.
	doubt = 1.1
	// A dynamic layer runs the same kernel as a static one, and which is quicker differs between processors. So where
	// static beats float, both get its time, and dynamicDoubt leaves it to accuracy to break the tie.
	dynamicDoubt = 1.0001
	// shortestRun, in nanoseconds, is the time under which a run is mostly its caller's overhead. The costs then say
	// nothing, and integers are taken to pay.
	shortestRun = 100e3
	// sizePrice makes a hundredth of the float model's bytes worth a tenth of its time. A file is wanted at about a
	// quarter of its size, and that keeps float weights to the few small layers that need them.
	sizePrice = 10
)

// prices gives times and sizes as shares of the float model's.
type prices struct {
	*Space
	// planned prices the nodes of Model, and float those of Float.
	planned, float *cost.Model
	shapes         *cost.Shapes
	floatTime      float64
}

func newPrices(ctx context.Context, s *Space) (*prices, error) {
	floatShapes, shapes, err := cost.TraceBoth(ctx, s.Float, s.Model, s.Data, s.Jobs)
	if err != nil {
		return nil, err
	}
	p := &prices{Space: s, shapes: shapes}
	table := s.Backend.CostTable()
	if cost.New(s.Float, floatShapes, table).Unplanned() < shortestRun {
		table = backend.NominalCosts()
	}
	p.planned, p.float = cost.New(s.Model, p.shapes, table), cost.New(s.Float, floatShapes, table)
	p.floatTime, s.nominal = max(p.float.Unplanned(), 1), table.Nominal
	return p, nil
}

func (p *prices) conversions(v *ir.Value) (quantize, dequantize float64) {
	return doubt * p.planned.Quantize(v) / p.floatTime, doubt * p.planned.Dequantize(v) / p.floatTime
}

func (p *prices) priceOptions() {
	floatNodes, bytes := p.floatNodes(), float64(max(p.Float.ConstantBytes(), 1))
	p.rest = 1
	for i, n := range p.nodes {
		inFloat := p.float.Layer(&plan.Layer{Nodes: floatNodes[i], Mode: plan.Float}) / p.floatTime
		p.rest -= inFloat
		for _, o := range n.options {
			o.time = inFloat
			if slices.ContainsFunc(o.layers, func(l *plan.Layer) bool { return l.Mode != plan.Float && l.Mode != plan.Storage }) {
				o.time = 0
				for _, l := range o.layers {
					o.time += doubt * p.planned.Layer(l) / p.floatTime
				}
			}
			if o.isIn(plan.Dynamic) && n.options[0].isIn(plan.Static) && !p.nominal {
				if static := dynamicDoubt * (n.options[0].time + p.quantizeInputs(n)); static < inFloat {
					o.time = static
				}
			}
			o.size = sizePrice * max(p.weightBytes(n, o)-p.weightBytes(n, n.options[0]), 0) / bytes
		}
		n.dropSlowOptions(inFloat)
	}
	p.shareOut()
}

// quantizeInputs returns the time to make integers of what a node multiplies by its weights.
func (p *prices) quantizeInputs(n *node) (time float64) {
	for _, l := range n.layers {
		if len(l.Weights) > 0 && len(l.Inputs) > 0 {
			quantize, _ := p.conversions(l.RootNode.Input(0))
			time += quantize
		}
	}
	return time
}

// dropSlowOptions spares the measuring of lifts that compute on integers and are slower than float all the same.
func (n *node) dropSlowOptions(inFloat float64) {
	stored := slices.ContainsFunc(n.options, func(o *option) bool { return o.isIn(plan.Storage) })
	lifted := slices.DeleteFunc(slices.Clone(n.options[1:]), func(o *option) bool { return stored && o.time > inFloat })
	n.options = append(n.options[:1], lifted...)
}

// floatNodes lists, for each node, the nodes of the float model that its layers stand for.
func (p *prices) floatNodes() [][]string {
	owner := map[string]int{}
	for i, n := range p.nodes {
		for _, l := range n.layers {
			for _, name := range l.Nodes {
				for _, source := range p.nodesByName[name].Sources {
					owner[source.Name] = i
				}
			}
		}
	}
	for i, n := range p.nodes {
		for _, name := range n.names {
			owner[name] = i
		}
	}
	// A node that is float in the plan, too, is no part of another's time.
	inFloat := map[string]bool{}
	for _, l := range p.encoded.LayersIn(plan.Float) {
		for _, name := range l.Nodes {
			inFloat[name] = true
		}
	}
	names := make([][]string, len(p.nodes))
	for n := range p.Float.Nodes() {
		if i, owned := owner[n.Root().Name]; owned && !inFloat[n.Name] {
			names[i] = append(names[i], n.Name)
		}
	}
	return names
}

// weightBytes returns the room that a node's weights take under an option. The file holds a tied one once.
func (p *prices) weightBytes(n *node, o *option) (bytes float64) {
	counted := map[*ir.Value]bool{}
	for i, l := range n.layers {
		for j, w := range l.Weights {
			first := p.twins.First(w.Use.Value())
			if counted[first] {
				continue
			}
			counted[first] = true
			t := qdq.Stored(w.Use.Value())
			bits := float64(t.Type.Bits())
			if planned := o.layers[i].Weights(); j < len(planned) {
				bits = planned[j].Scheme.BitsPerElement(t.Type)
			}
			bytes += bits / 8 * float64(t.Len())
		}
	}
	return bytes
}

// shareOut gives each node its share of the model. One without weights does one operation for each element of its output.
func (p *prices) shareOut() {
	work, weights := make([]float64, len(p.nodes)), make([]float64, len(p.nodes))
	elements := func(v *ir.Value) float64 {
		if v == nil {
			return 0
		}
		return p.shapes.Runs(v) * float64(tensor.Count(p.shapes.Of(v)))
	}
	for i, n := range p.nodes {
		for _, l := range n.layers {
			inputs, outputs := elements(l.RootNode.Input(0)), elements(l.RootNode.Output(0))
			work[i] += outputs
			for _, w := range l.Weights {
				layout := plan.LayoutOf(w.Use)
				work[i] += opinfo.MultiplyAdds(w.Use.Node, layout, inputs, outputs)
				weights[i] += float64(layout.Elements)
			}
		}
	}
	allWork, allWeights := max(floats.Sum(work), 1), max(floats.Sum(weights), 1)
	for i, n := range p.nodes {
		n.share = (work[i]/allWork + weights[i]/allWeights) / 2
	}
}
