// Package inspect says what is in a model, and what a target will make of it. It runs nothing.
package inspect

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"qtool/internal/engine"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// Format is the version of a Report's JSON.
const Format = 1

// Kind says how far a model is on the way to integers.
type Kind string

// The kinds of model.
const (
	Float     Kind = "float"
	Prepared  Kind = "prepared"
	Quantized Kind = "quantized"
)

// Report describes one model.
type Report struct {
	Format    int            `json:"format"`
	Kind      Kind           `json:"kind"`
	Bytes     int64          `json:"bytes"`
	IRVersion int            `json:"ir_version"`
	Opsets    map[string]int `json:"opsets"`
	Inputs    []Port         `json:"inputs"`
	Outputs   []Port         `json:"outputs"`
	// Operators has the commonest first, and Layers is in graph order.
	Operators []Operator `json:"operators"`
	Layers    []Layer    `json:"layers"`
	// Unsupported lists what qtool's engine cannot run.
	Unsupported []string `json:"unsupported"`
	// Plan is for a float or prepared model, and Target for a quantized one.
	Plan   *Plan   `json:"plan"`
	Target *Target `json:"target"`
}

// Port is an input or an output.
type Port struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Shape holds a number, a symbol or "?" for each axis. It is nil when the rank is unknown.
	Shape []string `json:"shape"`
}

// Operator counts the nodes of one type, in subgraphs too.
type Operator struct {
	Op    string `json:"op"`
	Count int    `json:"count"`
}

// Layer is a node with the constants that it is the first to read.
type Layer struct {
	Name  string `json:"name"`
	Op    string `json:"op"`
	Bytes int    `json:"bytes"`
	// Type and Shape are those of the largest constant.
	Type  tensor.DType `json:"type"`
	Shape []int        `json:"shape"`
}

// Describe reports on m, whose files take the given number of bytes. It does not change m.
func Describe(m *ir.Model, bytes int64) (*Report, error) {
	r := &Report{
		Format: Format, Bytes: bytes, IRVersion: m.IRVersion, Opsets: map[string]int{},
		Inputs: ports(m.Graph.Feeds()), Outputs: ports(m.Graph.Outputs()), Operators: countOperators(m),
		Unsupported: append([]string{}, engine.Unsupported(m)...),
	}
	for _, opset := range m.Opsets {
		r.Opsets[cmp.Or(opset.Domain, "ai.onnx")] = opset.Version
	}
	flat, err := simplified(m)
	if err != nil {
		return nil, err
	}
	r.Kind, r.Layers = kindOf(flat), weighLayers(flat)
	return r, nil
}

// simplified returns a copy of m without local functions and Constant nodes, after any further passes.
func simplified(m *ir.Model, passes ...func(*rewrite.Context) error) (*ir.Model, error) {
	c := rewrite.NewContext(m.Clone())
	for _, pass := range append([]func(*rewrite.Context) error{rewrite.InlineFunctions, rewrite.LiftConstants}, passes...) {
		if err := pass(c); err != nil {
			return nil, err
		}
		c.Model.Graph.Prune()
	}
	infer.Types(c.Model)
	return c.Model, nil
}

func kindOf(m *ir.Model) Kind {
	if plan.IsPrepared(m) {
		return Prepared
	}
	for n := range m.Nodes() {
		if qdq.IsConversion(n) || qdq.IsIntegerOperator(n) || qdq.IsWeightOnlyOperator(n) {
			return Quantized
		}
	}
	return Float
}

func ports(values []*ir.Value) []Port {
	list := make([]Port, len(values))
	for i, v := range values {
		list[i] = Port{Name: v.Name, Type: v.Type.Elem.String()}
		if v.Type.Opaque != nil {
			list[i].Type = "not a tensor"
		}
		if v.Type.Shape != nil {
			list[i].Shape = []string{}
		}
		for _, d := range v.Type.Shape {
			size := cmp.Or(d.Symbol, "?")
			if d.Size >= 0 {
				size = strconv.Itoa(d.Size)
			}
			list[i].Shape = append(list[i].Shape, size)
		}
	}
	return list
}

func countOperators(m *ir.Model) []Operator {
	counts := map[string]int{}
	for n := range m.Nodes() {
		counts[n.FullOp()]++
	}
	list := []Operator{}
	for _, op := range slices.Sorted(maps.Keys(counts)) {
		list = append(list, Operator{op, counts[op]})
	}
	slices.SortStableFunc(list, func(a, b Operator) int { return b.Count - a.Count })
	return list
}

// weighLayers gives each constant to its first reader, looking past the nodes that only convert it.
// The scales of activations belong to no layer.
func weighLayers(m *ir.Model) []Layer {
	layers, counted := []Layer{}, map[*ir.Value]bool{}
	for n := range m.Nodes() {
		if qdq.IsConversion(n) || convertsConstant(n) {
			continue
		}
		layer, largest := Layer{Name: n.Name, Op: n.FullOp()}, 0
		var add func(inputs []*ir.Value)
		add = func(inputs []*ir.Value) {
			for _, v := range inputs {
				switch {
				case counted[v]:
				case v.IsConst():
					layer.Bytes += v.Const.StoredSize()
					if v.Const.StoredSize() > largest {
						largest, layer.Type, layer.Shape = v.Const.StoredSize(), v.Const.Type, append([]int{}, v.Const.Shape...)
					}
				case convertsConstant(v.Producer()):
					add(v.Producer().Inputs())
				}
				counted[v] = true
			}
		}
		if add(n.Inputs()); layer.Bytes > 0 {
			layers = append(layers, layer)
		}
	}
	return layers
}

func convertsConstant(n *ir.Node) bool {
	for n != nil && n.Output(0) != nil && (qdq.IsConversion(n) || n.Is("Cast", "Identity", "Transpose", "Reshape")) {
		if n.Input(0).IsConst() {
			return true
		}
		n = n.Input(0).Producer()
	}
	return false
}
