package ops

import (
	"errors"
	"fmt"

	"qtool/internal/tensor"
)

func init() {
	register("Pad", 2, buildPad)
	register("CenterCropPad", 18, buildCenterCropPad)
}

var padRules = map[string]edgeRule{"constant": edgeConstant, "reflect": edgeReflect, "edge": edgeRepeat, "wrap": edgeWrap}

func buildPad(s *Spec) (Kernel, error) {
	mode := s.Choice("mode", "constant", "reflect", "edge", "wrap")
	if s.Opset >= 11 {
		return func(c *Call) error {
			return padTensor(c, mode, c.intsOf(c.In[1]), c.intsOf(c.Input(3)), c.Input(2))
		}, nil
	}
	s.Require("pads")
	pads, value := s.Ints("pads"), tensor.Scalar(s.Float("value", 0))
	return func(c *Call) error { return padTensor(c, mode, pads, nil, value) }, nil
}

// axesOrAll is normAxes for an optional list, whose absence means every axis.
func (c *Call) axesOrAll(axes []int, rank int) ([]int, error) {
	if axes != nil {
		return c.normAxes(axes, rank)
	}
	return c.countTo(rank), nil
}

// countTo returns 0, 1, ... n-1, which live until the kernel returns.
func (c *Call) countTo(n int) []int {
	out := c.ints(n)
	for i := range out {
		out[i] = i
	}
	return out
}

func padTensor(c *Call, mode string, pads, axes []int, value *tensor.Tensor) error {
	x := c.In[0]
	axes, err := c.axesOrAll(axes, x.Rank())
	if err != nil {
		return err
	}
	if len(pads) != 2*len(axes) {
		return fmt.Errorf("%d pads do not suit %d axes", len(pads), len(axes))
	}
	maps := make([][]int, x.Rank())
	for k, axis := range axes {
		if maps[axis], err = padMap(c, mode, x.Shape[axis], pads[k], pads[len(axes)+k]); err != nil {
			return err
		}
	}
	var fill []byte
	if value != nil && value.Len() > 0 {
		fill = tensor.Cast(value, x.Type).Bytes
	}
	c.remap(0, x, maps, fill)
	return nil
}

// padMap lists the source of each element of a padded axis. Negative pads crop, before the edges are read.
func padMap(c *Call, mode string, size, before, after int) ([]int, error) {
	if before == 0 && after == 0 {
		return nil, nil
	}
	if size+before+after < 0 {
		return nil, fmt.Errorf("pads %d and %d remove more than an axis of size %d holds", before, after, size)
	}
	first, kept := max(-before, 0), size+min(before, 0)+min(after, 0)
	m := c.ints(size + before + after)
	if kept <= 0 && len(m) > 0 && mode != "constant" {
		return nil, errors.New("an empty axis can only be padded with a constant")
	}
	rule := padRules[mode]
	for i := range m {
		if m[i] = rule(i-max(before, 0), kept); m[i] != outside {
			m[i] += first
		}
	}
	return m, nil
}

func buildCenterCropPad(s *Spec) (Kernel, error) {
	given := s.Ints("axes")
	return func(c *Call) error {
		x, sizes := c.In[0], c.intsOf(c.In[1])
		axes, err := c.axesOrAll(given, x.Rank())
		if err != nil {
			return err
		}
		if len(sizes) != len(axes) {
			return fmt.Errorf("%d sizes do not suit %d axes", len(sizes), len(axes))
		}
		pads := c.ints(2 * len(axes))
		for k, axis := range axes {
			growth := sizes[k] - x.Shape[axis]
			pads[k], pads[len(axes)+k] = growth/2, growth-growth/2
		}
		return padTensor(c, "constant", pads, axes, nil)
	}, nil
}
