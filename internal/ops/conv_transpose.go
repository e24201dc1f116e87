package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// These operators run a window backwards: their input is its output.
func init() {
	register("ConvTranspose", 1, inFloat32(buildConvTranspose))
	register("Col2Im", 18, inFloat32(buildCol2Im))
	register("MaxUnpool", 9, buildMaxUnpool)
}

// placeBackwards finds the window whose output has the given shape. Extra lengthens its input; sizes, if
// any, are its input's, and then decide the padding.
func (a *windowAttrs) placeBackwards(shape, kernel, extra, sizes []int) (placedWindow, error) {
	w, err := a.unsized(len(shape)-2, kernel)
	if err != nil {
		return w, err
	}
	if len(sizes) == len(shape) {
		sizes = sizes[2:]
	}
	if len(extra) != 0 && len(extra) != w.rank || len(sizes) != 0 && len(sizes) != w.rank {
		return w, errors.New("output_padding or output_shape has the wrong length")
	}
	for i, size := range shape[2:] {
		axis := &w.axes()[i]
		full := (size-1)*axis.Stride + windowReach(axis) + settingAt(extra, i, 0)
		axis.Out, axis.In = size, full-axis.Pad-w.after[len(w.after)-w.rank+i]
		switch {
		case len(sizes) > 0:
			axis.In = sizes[i]
		case a.same():
			axis.In = size * axis.Stride
		default:
			continue
		}
		axis.Pad, _ = a.splitPadding(max(0, full-axis.In))
	}
	return w, nil
}

func buildConvTranspose(s *Spec) (Kernel, error) {
	attrs, err := readConv(s)
	extra, sizes := s.Ints("output_padding"), s.Ints("output_shape")
	return func(c *Call) error {
		x, weights, bias := c.In[0], c.In[1], c.Input(2)
		if err := sameTypes(c.In...); err != nil {
			return err
		}
		if x.Rank() < 3 || weights.Rank() != x.Rank() || x.Shape[1] != weights.Shape[0] || x.Shape[1]%attrs.groups != 0 ||
			bias != nil && bias.Len() != weights.Shape[1]*attrs.groups {
			return fmt.Errorf("input %s, weights %s and the bias do not match in %d groups", x, weights, attrs.groups)
		}
		w, err := attrs.placeBackwards(x.Shape, weights.Shape[2:], extra, sizes)
		if err != nil {
			return err
		}
		y := c.Output(0, tensor.Float32, w.shapeOf(c, x.Shape[0], weights.Shape[1]*attrs.groups, true)...)
		convolveTransposed(c, &w.Window, attrs.groups, x, weights, y.Floats(), optionalFloats(bias))
		return nil
	}, err
}

// convolveTransposed multiplies out what each input gives to each tap, and adds that where the tap lands.
func convolveTransposed(c *Call, w *kernels.Window, groups int, x, weights *tensor.Tensor, y, bias []float32) {
	channels, filters, taps := x.Shape[1]/groups, weights.Shape[1], w.Taps()
	shares := Scratch[float32](c, CheckedBytes(1, filters, taps, w.Outputs()))
	for i := range x.Shape[0] * groups {
		p := kernels.Product{A: kernels.Dense(weights.Floats()[i%groups*channels*filters*taps:], channels, filters*taps).T(),
			B: kernels.Dense(x.Floats()[i*channels*w.Outputs():], channels, w.Outputs()), C: shares}
		p.SkipZeros(p.B.Data[:channels*w.Outputs()])
		p.Run(c.Threads)
		for filter := range filters {
			channel := y[(i*filters+filter)*w.Inputs():][:w.Inputs()]
			if clear(channel); bias != nil {
				repeatInto(channel, bias[i%groups*filters+filter:][:1])
			}
			w.Scatter(channel, shares[filter*taps*w.Outputs():])
		}
	}
}

func buildCol2Im(s *Spec) (Kernel, error) {
	fixed, err := readWindow(s)
	return func(c *Call) error {
		x, attrs := c.In[0], *fixed
		attrs.kernel = c.intsOf(c.In[2])
		if err := attrs.validate(); err != nil {
			return err
		}
		w, err := attrs.place(append(c.ints(2 + c.In[1].Len())[:2], c.intsOf(c.In[1])...), attrs.kernel)
		if err != nil {
			return err
		}
		if x.Rank() != 3 || x.Shape[1]%w.Taps() != 0 || x.Shape[2] != w.Outputs() {
			return fmt.Errorf("input %s does not hold %d blocks of shape %v", x, w.Outputs(), slices.Clone(attrs.kernel))
		}
		channels := x.Shape[1] / w.Taps()
		y := c.Output(0, tensor.Float32, w.shapeOf(c, x.Shape[0], channels, true)...).Floats()
		clear(y)
		for i := range x.Shape[0] * channels {
			w.Scatter(y[i*w.Inputs():], x.Floats()[i*w.Taps()*w.Outputs():])
		}
		return nil
	}, err
}

func buildMaxUnpool(s *Spec) (Kernel, error) {
	s.Require("kernel_shape")
	attrs, err := readWindow(s)
	return func(c *Call) error {
		x, indices := c.In[0], c.intsOf(c.In[1])
		w, err := attrs.placeBackwards(x.Shape, attrs.kernel, nil, nil)
		if err != nil {
			return err
		}
		natural := w.shapeOf(c, x.Shape[0], x.Shape[1], true)
		shape := natural
		if c.Input(2) != nil {
			shape = c.intsOf(c.In[2])
		}
		if len(indices) != x.Len() || len(shape) != len(natural) {
			return fmt.Errorf("indices %s or the output's shape do not match input %s", c.In[1], x)
		}
		y := c.Output(0, x.Type, shape...)
		clear(y.Bytes)
		for i, index := range indices {
			if index < 0 || index >= y.Len() {
				return fmt.Errorf("index %d is outside the output", index)
			}
			copyElements(y, index, x, i, 1)
		}
		return nil
	}, err
}
