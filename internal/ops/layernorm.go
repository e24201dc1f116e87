package ops

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	register("BatchNormalization", 7, inFloat32(buildBatchNorm))
	// ONNX Runtime's optimiser writes LayerNormalization into the default domain at any opset.
	register("LayerNormalization", 1, func(s *Spec) (Kernel, error) { return buildLayerNorm(s, true), nil })
	register("RMSNormalization", 23, func(s *Spec) (Kernel, error) { return buildLayerNorm(s, false), nil })
}

func buildBatchNorm(s *Spec) (Kernel, error) {
	s.Ignore("momentum")
	epsilon, spatial := s.Float("epsilon", 1e-5), s.Bool("spatial", true)
	if s.Bool("training_mode", false) || s.Node.Output(1) != nil {
		return nil, errors.New("unsupported training mode")
	}
	return func(c *Call) error {
		x := c.In[0]
		channels, inner := 1, 1
		if x.Rank() > 1 {
			_, channels, inner = x.Around(1)
		}
		if !spatial {
			channels, inner = channels*inner, 1
		}
		if len(c.In) != 5 || slices.ContainsFunc(c.In[1:], func(t *tensor.Tensor) bool { return t.Len() != channels }) {
			return fmt.Errorf("needs a scale, bias, mean and variance of %d values each", channels)
		}
		scale, bias, mean, variance := c.In[1].Floats(), c.In[2].Floats(), c.In[3].Floats(), c.In[4].Floats()
		unaryVector(c, x.Type, func(dst, src []float32) {
			for at, k := 0, 0; at < len(src); at, k = at+inner, (k+1)%channels {
				factor := scale[k] / float32(math.Sqrt(float64(variance[k]+epsilon)))
				kernels.Affine(dst[at:][:inner], src[at:][:inner], factor, bias[k]-mean[k]*factor)
			}
		})
		return nil
	}, nil
}

// layerNorm is LayerNormalization when centred, and RMSNormalization otherwise. It works in float32.
type layerNorm struct {
	axis    int
	epsilon float32
	centred bool
}

func buildLayerNorm(s *Spec, centred bool) Kernel {
	s.Ignore("stash_type")
	return layerNorm{s.Int("axis", -1), s.Float("epsilon", 1e-5), centred}.run
}

func (l layerNorm) run(c *Call) error {
	x, scale, bias := c.In[0], c.In[1], c.Input(2)
	axis, err := normAxis(l.axis, x.Rank())
	if err != nil {
		return err
	}
	if !x.Type.IsFloat() {
		return unsupportedType(x.Type)
	}
	result := x.Type
	if !l.centred {
		result = scale.Type
	}
	if row := x.Shape[axis:]; !spansRow(scale, x, row) || bias != nil && !spansRow(bias, x, row) {
		return l.runBroadcast(c, axis, result)
	}
	out := c.outputInPlace(1, result, x.Shape)
	dst := resultAs[float32](c, out)
	l.normalize(c, dst, axis, scale, bias)
	storeResult(out, dst)
	return nil
}

// runBroadcast applies the scale and bias as Mul and Add would, which is what a fused pattern had.
func (l layerNorm) runBroadcast(c *Call, axis int, result tensor.DType) error {
	x, scale, bias := c.In[0], c.In[1], c.Input(2)
	shape, err := c.broadcast(x.Shape, scale.Shape)
	if err == nil && bias != nil {
		shape, err = c.broadcast(shape, bias.Shape)
	}
	if err != nil {
		return err
	}
	out, normalized := c.Output(0, result, shape...), Scratch[float32](c, x.Len())
	dst := resultAs[float32](c, out)
	l.normalize(c, normalized, axis, nil, nil)
	binaryBroadcast(c, kernels.Mul, dst, shape, normalized, x.Shape, valuesAs[float32](c, scale), scale.Shape)
	if bias != nil {
		binaryBroadcast(c, kernels.Add, dst, shape, dst, shape, valuesAs[float32](c, bias), bias.Shape)
	}
	storeResult(out, dst)
	return nil
}

// spansRow reports whether t has one value for each element of a row of x, the same for all rows.
func spansRow(t, x *tensor.Tensor, row []int) bool {
	n := min(t.Rank(), len(row))
	return t.Rank() <= x.Rank() && t.Len() == tensor.Count(row) && slices.Equal(t.Shape[t.Rank()-n:], row[len(row)-n:])
}

// normalize fills dst, and makes the outputs that hold each row's statistics.
func (l layerNorm) normalize(c *Call, dst []float32, axis int, scale, bias *tensor.Tensor) {
	x := c.In[0]
	var gamma, beta []float32
	if scale != nil {
		gamma = valuesAs[float32](c, scale)
	}
	if bias != nil {
		beta = valuesAs[float32](c, bias)
	}
	shape := c.dims(x.Shape, 0)
	repeatInto(shape[axis:], []int{1})
	means, factors := c.Output(1, tensor.Float32, shape...).Floats(), c.Output(2, tensor.Float32, shape...).Floats()
	src, n := valuesAs[float32](c, x), tensor.Count(x.Shape[axis:])
	for i := range means {
		if l.centred {
			means[i], factors[i] = kernels.LayerNorm(dst[i*n:][:n], src[i*n:][:n], gamma, beta, l.epsilon)
		} else {
			means[i], factors[i] = 0, kernels.RMSNorm(dst[i*n:][:n], src[i*n:][:n], gamma, beta, l.epsilon)
		}
	}
}
