package convert

import (
	"fmt"

	"qtool/internal/algo/biascorr"
	"qtool/internal/convert/emit"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// encodeConstants quantizes every constant operand but the weights in blocks. Ranges must be chosen first.
func (e *encoder) encodeConstants() error {
	return inParallel(e, e.Layers, func(l *emit.Layer) error {
		for _, o := range l.Inputs {
			if o.Role == plan.ConstantRole {
				encodeInput(l, o)
			}
		}
		if l.InBlocks() {
			return nil
		}
		if l.Bias != nil && l.Bias.Learned != "" && e.initializers[l.Bias.Learned] == nil {
			return fmt.Errorf("%s has lost its learned bias %q; prepare the model again", l, l.Bias.Learned)
		}
		for _, o := range l.Weights {
			if err := e.encodeWeight(l, o); err != nil {
				return fmt.Errorf("the weight %q of %s %w", o.Use.Value().Name, l, err)
			}
		}
		if hasOwnBias(l) {
			e.encodeBias(l)
		}
		return nil
	})
}

// encodeInput quantizes a constant that stands in an activation's place.
func encodeInput(l *emit.Layer, o *emit.Operand) {
	t, format := o.Use.Value().Const, o.Scheme.Format
	extent := quant.ExtentOf(t.Floats())
	params := format.Fit(extent.Lo, extent.Hi)
	if l.Output == plan.Shared && l.Result != nil && l.Result.Format.Type == format.Type {
		params = l.Result.Params
	}
	o.Encoding = o.Scheme.With(params)
	o.Codes = o.Encoding.Quantize(t)
}

// hasOwnBias reports whether the layer has a bias that goes with its weight and with a computed input.
func hasOwnBias(l *emit.Layer) bool {
	if l.Bias == nil || len(l.Weights) == 0 {
		return false
	}
	if l.Bias.Scheme.Format.Type.IsInteger() || len(l.Inputs) > 0 {
		return len(l.Inputs) > 0 && l.Inputs[0].Quantizer != nil
	}
	return true
}

// biasOf returns the values of a layer's bias before any correction, or nil if it has none yet.
func (e *encoder) biasOf(l *emit.Layer) *tensor.Tensor {
	if l.Bias.Learned != "" {
		return e.initializers[l.Bias.Learned]
	}
	if v := l.Bias.Use.Value(); v.IsConst() {
		return v.Const
	}
	return nil
}

// encodeBias corrects the bias, and quantizes it in steps of the input's scale times the weight's.
func (e *encoder) encodeBias(l *emit.Layer) {
	o, weight := l.Bias, l.Weights[0]
	var bias []float64
	if t := e.biasOf(l); t != nil {
		bias = tensor.Data[float64](tensor.Cast(t, tensor.Float64))
	}
	bias = biascorr.Apply(bias, weight.Drift)
	integer := o.Scheme.Format.Type.IsInteger() && e.Form != plan.FakeQuant && len(bias)%len(weight.Encoding.Params) == 0
	if len(bias) == 0 || !integer && weight.Drift == nil && o.Learned == "" {
		return
	}
	o.Floats = tensor.Cast(tensor.Vector(bias...), tensor.Float32)
	if !integer {
		return
	}
	params, codes := make([]quant.Params, len(bias)), make([]int32, len(bias))
	for i := range bias {
		params[i].Scale = l.Inputs[0].Quantizer.Params.Scale * weight.Encoding.Channel(i).Scale
		codes[i] = quant.QuantizeBias(bias[i], params[i].Scale)
	}
	if weight.Encoding.Granularity == quant.PerTensor {
		params = params[:1]
	}
	shape := []int{len(codes)}
	if o.Row && e.Form == plan.QDQ {
		shape = []int{1, len(codes)}
	}
	o.Codes = tensor.Of(codes, shape...)
	o.Encoding = o.Scheme.Format.PerChannel(len(shape) - 1).With(params...)
}
