package prepare

import (
	"math"
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

// widenHalves makes a float16 or bfloat16 model compute in float32 between casts at its inputs and outputs.
// Integer kernels take float32 scales, and a half cannot hold the scale of a bias.
func (p *preparer) widenHalves() error {
	infer.Types(p.Model)
	p.computeInFloat32(tensor.DType.IsHalf)
	return nil
}

// narrowDoubles does the same for a model whose layers compute in float64. Doubles elsewhere are there for their precision.
func (p *preparer) narrowDoubles() error {
	isDouble := func(t tensor.DType) bool { return t == tensor.Float64 }
	if !slices.ContainsFunc(slices.Collect(p.Model.Values()), func(v *ir.Value) bool { return v.IsConst() && isDouble(v.Const.Type) }) {
		return nil
	}
	infer.Types(p.Model)
	var doubles, singles bool
	for n := range p.Model.Nodes() {
		if n.Domain != "" {
			// What types a foreign operator takes is unknown.
			return nil
		}
		if x := n.Input(0); x != nil && (opinfo.IsProduct(n) || opinfo.Is(n, opinfo.Recurrent) || n.Is("Einsum")) {
			doubles, singles = doubles || isDouble(x.Type.Elem), singles || x.Type.Elem == tensor.Float32
		}
	}
	if doubles && !singles {
		p.computeInFloat32(isDouble)
	}
	return nil
}

// computeInFloat32 replaces the types that picks names. They must have been inferred.
func (p *preparer) computeInFloat32(picks func(tensor.DType) bool) {
	m := p.Model
	values := slices.Collect(m.Values())
	// The types inside sequences and kept functions are out of reach, so such a model stays as it is.
	if !slices.ContainsFunc(values, func(v *ir.Value) bool { return picks(v.Type.Elem) }) ||
		slices.ContainsFunc(values, func(v *ir.Value) bool { return v.Type.Opaque != nil }) || len(m.Functions) > 0 {
		return
	}
	for n := range m.Nodes() {
		retypeAttributes(n, picks)
	}
	ends := map[*ir.Value]bool{}
	for _, v := range slices.Concat(m.Graph.Inputs(), m.Graph.Outputs()) {
		if picks(v.Type.Elem) && !ends[v] {
			ends[v] = true
			p.castAtBoundary(v)
		}
	}
	for _, v := range values {
		if picks(v.Type.Elem) && !ends[v] {
			if v.Type.Elem = tensor.Float32; v.IsConst() {
				old := v.Const
				v.Const = p.SetAside(toFloat32(old))
				onnxio.Release(old)
			}
		}
	}
}

// toFloat32 keeps finite values finite, since a mask of infinities gives NaN where one of huge numbers does not.
func toFloat32(t *tensor.Tensor) *tensor.Tensor {
	single := tensor.Cast(t, tensor.Float32)
	if t.Type == tensor.Float64 {
		for i, value := range tensor.Data[float64](t) {
			if math.Abs(value) > math.MaxFloat32 && !math.IsInf(value, 0) {
				single.Floats()[i] = float32(math.Copysign(math.MaxFloat32, value))
			}
		}
	}
	return single
}

func retypeAttributes(n *ir.Node, picks func(tensor.DType) bool) {
	for i, a := range n.Attrs {
		switch value := a.Value.(type) {
		case *tensor.Tensor:
			if picks(value.Type) {
				n.Attrs[i].Value = toFloat32(value)
			}
		case int64:
			if slices.Contains([]string{"to", "dtype", "output_dtype", "output_datatype"}, a.Name) && picks(tensor.DType(value)) {
				n.Attrs[i].Value = int64(tensor.Float32)
			}
		}
	}
}

// castAtBoundary leaves an input or output in its own type, and gives the rest of the graph a float32 twin.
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
