package convert

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/algo/biascorr"
	"qtool/internal/convert/emit"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// encodeWeight chooses a weight's encoding and codes. Its error continues a sentence about the weight.
func (e *encoder) encodeWeight(l *emit.Layer, o *emit.Operand) error {
	v := o.Use.Value()
	if qdq.Stored(v) == nil {
		return errors.New("is not a constant; prepare the model again")
	}
	if dq := qdq.Dequantizer(v); dq != nil {
		var params []quant.Params
		for _, scale := range dq.Input(1).Const.Floats() {
			params = append(params, quant.Params{Scale: scale})
		}
		o.Encoding = o.Scheme.Format.PerChannel(0).With(params...)
		return nil
	}
	defer onnxio.Release(v.Const)
	layout := plan.LayoutOf(o.Use)
	r := &rowRounder{Operand: o, matrix: layout.Matrix(v.Const.Shape), values: v.Const.Floats()}
	params := o.Fit(layout, r.matrix, r.values)
	if params == nil {
		return rounding.ErrNotFinite
	}
	if o.Rounded != nil {
		var err error
		if r.prepared, err = e.prerounded(o); err != nil {
			return err
		}
	}
	hold := func([]quant.Params) {}
	if o == l.Weights[0] && hasOwnBias(l) {
		hold = func(params []quant.Params) { e.holdBias(l, params) }
		r.corrector = e.correctorOf(l, layout)
	}
	hold(params)
	if o.Rounding == plan.Learned && r.prepared != nil {
		adoptLearned(params, r.prepared, hold)
	}
	o.Encoding = o.Scheme.With(params...)
	if o.Rounding == plan.Diffuse && layout.Taps > 1 && o.Scheme.Format.Type.Bits() == 8 {
		r.diffuser = quant.NewDiffuser(v.Const.Shape[2:], r.matrix.Columns())
	}
	if e.Form == plan.FakeQuant && (r.prepared != nil || r.diffuser != nil) {
		o.Floats = tensor.Of(slices.Clone(r.values), v.Const.Shape...)
	}
	o.Codes = tensor.New(o.Scheme.Format.Type, v.Const.Shape...)
	r.run()
	return nil
}

// adoptLearned gives each channel its learned parameters, unless hold finds them too fine for its bias.
func adoptLearned(params []quant.Params, learned *rounding.Blocks, hold func([]quant.Params)) {
	held := make([]quant.Params, len(params))
	for row := range held {
		held[row] = learned.Params(row, 0)
	}
	hold(held)
	for row, p := range held {
		if p == learned.Params(row, 0) {
			params[row] = p
		}
	}
}

// holdBias widens the scales of channels whose bias would overflow int32.
func (e *encoder) holdBias(l *emit.Layer, params []quant.Params) {
	bias := e.biasOf(l)
	if !l.Bias.Scheme.Format.Type.IsInteger() || bias == nil {
		return
	}
	for i, value := range bias.Floats() {
		p := &params[i%len(params)]
		*p = p.HoldBias(value, l.Inputs[0].Quantizer.Params.Scale)
	}
}

// correctorOf returns nil when the layer's bias is not to be corrected.
func (e *encoder) correctorOf(l *emit.Layer, layout opinfo.Layout) *biascorr.Corrector {
	if !l.Bias.Correct || l.Bias.Learned != "" || e.stats == nil || l.RootNode.Input(0) == nil {
		return nil
	}
	seen := e.stats.Tensor(l.RootNode.Input(0).Name)
	if seen == nil {
		return nil
	}
	return biascorr.New(l.RootNode, layout, seen.ChannelMeans())
}

// rowRounder fills in a weight's codes, one output channel at a time. Each of its three aids may be nil.
type rowRounder struct {
	*emit.Operand
	matrix quant.Matrix
	values []float32

	prepared  *rounding.Blocks
	diffuser  *quant.Diffuser
	corrector *biascorr.Corrector
}

func (r *rowRounder) run() {
	format := r.Scheme.Format
	codes, rounded := tensor.New(format.Type, r.matrix.Columns()), make([]float32, r.matrix.Columns())
	r.matrix.EachRow(r.values, func(row int, weights []float32) {
		p := r.Encoding.Channel(row)
		switch {
		// A scale that grew to hold the bias does not suit the codes that prepare chose.
		case r.prepared != nil && r.prepared.Params(row, 0) == p:
			format.FillRow(codes, rounded, p, func(k int) int32 { return r.prepared.Integer(row, k) })
		case r.diffuser != nil:
			r.diffuser.QuantizeRow(format, codes, rounded, weights, p)
		default:
			format.QuantizeRow(codes, rounded, weights, p)
		}
		r.matrix.SetRow(r.Codes, row, codes)
		for k := 0; r.Floats != nil && k < len(weights); k++ {
			if format.Value(format.Quantize(weights[k], p), p) != rounded[k] {
				r.Floats.Floats()[r.matrix.Index(row, k)] = rounded[k]
			}
		}
		if r.corrector != nil {
			kernels.Sub(rounded, rounded, weights)
			r.corrector.AddRow(row, rounded)
		}
	})
	if r.corrector != nil {
		r.Drift = r.corrector.Drift
	}
}

// roundBlocks quantizes the weight of a layer in blocks. Its error continues a sentence about the weight.
func (e *encoder) roundBlocks(l *emit.Layer) (*rounding.Blocks, error) {
	o := l.Weights[0]
	matrix := plan.MatrixOf(o.Use)
	defer onnxio.Release(matrix.Tensor)
	switch {
	case o.Rounded != nil:
		return e.prerounded(o)
	case o.Rounding == plan.Nearest:
		return rounding.Nearest(matrix, o.Grid(), e.threads())
	}
	return rounding.Search(matrix, o.Grid(), e.threads())
}

// prerounded returns the codes that prepare chose for a weight.
func (e *encoder) prerounded(o *emit.Operand) (*rounding.Blocks, error) {
	names := o.Rounded
	b := &rounding.Blocks{
		Codes: e.initializers[names.Codes], Scales: e.initializers[names.Scales], Zeros: e.initializers[names.Zeros],
		Type: o.Scheme.Format.Type,
	}
	if !b.Fits(plan.MatrixOf(o.Use), o.Scheme.Block) {
		return nil, fmt.Errorf("has lost its rounded form %q; prepare the model again", names.Codes)
	}
	return b, nil
}
