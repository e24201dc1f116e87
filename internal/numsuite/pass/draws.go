package pass

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// fixedDraws is the number of draws after which a tensor's noise repeats.
const fixedDraws = 1 << 20

// fixDraws makes each operator that draws normal or uniform noise look up the numbers that the engine draws for it.
// A runtime's own generator goes on from run to run even with a seed, so two models would soon part.
func fixDraws(m *ir.Model) error {
	const rangeOpset = 11
	if m.Opsets.Version("") < rangeOpset {
		return nil
	}
	names := ir.NewNames(m)
	for _, n := range slices.Collect(m.Nodes()) {
		if !n.Is("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike") {
			continue
		}
		draws, err := firstDraws(m, n)
		if err != nil {
			return err
		}
		g := n.Graph()
		constant := func(t *tensor.Tensor) *ir.Value { return g.AddInitializer(names.Value(n.Name+"_fixed"), t) }
		compute := func(op string, inputs ...*ir.Value) *ir.Value {
			v := names.Value(n.Name + "_" + op)
			g.InsertBefore(n, ir.NewNode(v.Name, op, inputs, []*ir.Value{v}))
			return v
		}
		like := n.Input(0)
		if like == nil {
			like = compute("ConstantOfShape", constant(tensor.Vector(ir.AttrOr[[]int64](n, "shape", nil)...)))
		}
		places := compute("Range", constant(tensor.Scalar[int64](0)), compute("Size", like), constant(tensor.Scalar[int64](1)))
		places = compute("Mod", places, constant(tensor.Scalar[int64](fixedDraws)))
		noise := compute("Reshape", compute("Gather", constant(draws), places), compute("Shape", like))
		n.Op, n.Attrs = "Identity", nil
		n.SetInputs(noise)
	}
	return nil
}

// firstDraws runs n on the engine, for a vector.
func firstDraws(m *ir.Model, n *ir.Node) (*tensor.Tensor, error) {
	draw := ir.NewNode(n.Name, strings.TrimSuffix(n.Op, "Like"), nil, []*ir.Value{{Name: "draws"}}, slices.Clone(n.Attrs)...)
	draw.SetAttr(ir.Ints("shape", fixedDraws))
	draw.SetAttr(ir.Int("dtype", int(cmp.Or(n.Output(0).Type.Elem, tensor.Float32))))
	alone := &ir.Model{Opsets: m.Opsets, Graph: &ir.Graph{}}
	alone.Graph.SetOutputs(alone.Graph.Append(draw).Output(0))
	plan, err := engine.Compile(alone, engine.Options{})
	if err != nil {
		return nil, err
	}
	outputs, err := plan.NewWorker().RunContext(context.Background(), nil, nil)
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}
