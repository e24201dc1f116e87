package ops

import (
	"fmt"
	"sync"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() { register("Conv", 1, buildConv(Epilogue{})) }

// convAttrs are the attributes of every kind of convolution.
type convAttrs struct {
	*windowAttrs
	groups int
}

func readConv(s *Spec) (convAttrs, error) {
	window, err := readWindow(s)
	a := convAttrs{window, s.Int("group", 1)}
	if a.groups < 1 {
		return a, fmt.Errorf("invalid group %d", a.groups)
	}
	return a, err
}

// placeOn checks that input, weights and the optional bias belong together, and returns their window.
func (a convAttrs) placeOn(x, weights, bias *tensor.Tensor) (placedWindow, error) {
	if x.Rank() < 3 || weights.Rank() != x.Rank() || x.Shape[1] != weights.Shape[1]*a.groups || weights.Shape[0]%a.groups != 0 {
		return placedWindow{}, fmt.Errorf("input %s does not match weights %s in %d groups", x, weights, a.groups)
	}
	if bias != nil && bias.Len() != weights.Shape[0] {
		return placedWindow{}, fmt.Errorf("bias %s does not match weights %s", bias, weights)
	}
	return a.place(x.Shape, weights.Shape[2:])
}

// describe returns a convolution's sizes.
func (a convAttrs) describe(w *placedWindow, x, weights *tensor.Tensor) kernels.Conv {
	return kernels.Conv{Window: w.Window, Batch: x.Shape[0], Groups: a.groups, Channels: x.Shape[1], Filters: weights.Shape[0]}
}

func buildConv(e Epilogue) Builder {
	return inFloat32(func(s *Spec) (Kernel, error) {
		attrs, err := readConv(s)
		constant := s.Const(1)
		transformed := sync.OnceValue(func() *kernels.WinogradFilters {
			return kernels.PackWinograd(constant.Floats(), constant.Shape[0], constant.Shape[1])
		})
		return func(c *Call) error {
			own, addends := e.split(c)
			x, weights, bias := own[0], own[1], (&Call{In: own}).Input(2)
			if err := sameTypes(own...); err != nil {
				return err
			}
			w, err := attrs.placeOn(x, weights, bias)
			if err != nil {
				return err
			}
			conv := attrs.describe(&w, x, weights)
			f := e.finishing(w.shapeOf(c, conv.Batch, conv.Filters, false), 1, optionalFloats(bias), addends)
			conv.X, conv.Weights, conv.Y, conv.Epilogue = tensor.Data[float32](x), tensor.Data[float32](weights), f.result(c), f.Epilogue
			if constant != nil && conv.TakesWinograd() {
				conv.Winograd = transformed()
			}
			conv.Run(c.Threads, c.floatScratch)
			return f.complete(c, conv.Y)
		}, err
	})
}

// sameTypes checks that the tensors that are given all have the type of the first.
func sameTypes(tensors ...*tensor.Tensor) error {
	for _, t := range tensors {
		if t != nil && t.Type != tensors[0].Type {
			return fmt.Errorf("inputs of types %s and %s do not go together", tensors[0].Type, t.Type)
		}
	}
	return nil
}
