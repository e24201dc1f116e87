package prepare

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

func isHalf(t tensor.DType) bool { return t == tensor.Float16 || t == tensor.BFloat16 }

// widenHalves makes a float16 or bfloat16 model compute in float32 between casts at its inputs and outputs.
// Integer kernels take float32 scales, and a half cannot hold the scale of a bias.
func (p *preparer) widenHalves() error {
	m := p.Model
	infer.Types(m)
	values := slices.Collect(m.Values())
	// The types inside sequences and kept functions are out of reach, so such a model stays as it is.
	if !slices.ContainsFunc(values, func(v *ir.Value) bool { return isHalf(v.Type.Elem) }) ||
		slices.ContainsFunc(values, func(v *ir.Value) bool { return v.Type.Opaque != nil }) || len(m.Functions) > 0 {
		return nil
	}
	for n := range m.Nodes() {
		widenAttributes(n)
	}
	ends := map[*ir.Value]bool{}
	for _, v := range slices.Concat(m.Graph.Feeds(), m.Graph.Outputs()) {
		if isHalf(v.Type.Elem) && !ends[v] {
			ends[v] = true
			p.castAtBoundary(v)
		}
	}
	for _, v := range values {
		if isHalf(v.Type.Elem) && !ends[v] {
			if v.Type.Elem = tensor.Float32; v.IsConst() {
				half := v.Const
				v.Const = p.SetAside(tensor.Cast(half, tensor.Float32))
				onnxio.Release(half)
			}
		}
	}
	return nil
}

func widenAttributes(n *ir.Node) {
	for i, a := range n.Attrs {
		switch value := a.Value.(type) {
		case *tensor.Tensor:
			if isHalf(value.Type) {
				n.Attrs[i].Value = tensor.Cast(value, tensor.Float32)
			}
		case int64:
			if slices.Contains([]string{"to", "dtype", "output_dtype", "output_datatype"}, a.Name) && isHalf(tensor.DType(value)) {
				n.Attrs[i].Value = int64(tensor.Float32)
			}
		}
	}
}

// castAtBoundary leaves an input or output in its half type, and gives the rest of the graph a float32 twin.
func (p *preparer) castAtBoundary(v *ir.Value) {
	wide, g := p.Names.Value(v.Name+"_float32"), p.Model.Graph
	wide.Type = ir.Type{Elem: tensor.Float32, Shape: v.Type.Shape, Inferred: true}
	v.ReplaceUses(wide)
	from, to, producer := v, wide, v.Producer()
	if producer != nil {
		producer.SetOutput(slices.Index(producer.Outputs(), v), wide)
		from, to = wide, v
	}
	cast := ir.NewNode(p.Names.Fresh(v.Name+"_Cast"), "Cast", []*ir.Value{from}, []*ir.Value{to}, ir.Int("to", int(to.Type.Elem)))
	g.InsertAfter(producer, cast)
}
