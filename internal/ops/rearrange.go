package ops

import (
	"errors"
	"fmt"
)

func init() {
	register("DepthToSpace", 1, buildDepthToSpace)
	register("SpaceToDepth", 1, buildSpaceToDepth)
	register("ReverseSequence", 10, buildReverseSequence)
}

// positiveInt returns an attribute that must be given and above zero.
func (s *Spec) positiveInt(name string) int {
	value := s.Int(name, 0)
	if value <= 0 {
		s.err = fmt.Errorf("attribute %q must be given and above zero", name)
	}
	return max(value, 1)
}

func buildDepthToSpace(s *Spec) (Kernel, error) {
	b, depthFirst := s.positiveInt("blocksize"), s.Choice("mode", "DCR", "CRD") == "DCR"
	return func(c *Call) error {
		x := c.In[0]
		if x.Rank() != 4 || x.Shape[1]%(b*b) != 0 {
			return fmt.Errorf("the channels of %s do not make blocks of size %d", x, b)
		}
		n, depth, h, w := x.Shape[0], x.Shape[1]/(b*b), x.Shape[2], x.Shape[3]
		y := c.Output(0, x.Type, n, depth, h*b, w*b)
		if depthFirst {
			c.permute(y, x.Reshaped(n, b, b, depth, h, w), []int{0, 3, 4, 1, 5, 2})
		} else {
			c.permute(y, x.Reshaped(n, depth, b, b, h, w), []int{0, 1, 4, 2, 5, 3})
		}
		return nil
	}, nil
}

func buildSpaceToDepth(s *Spec) (Kernel, error) {
	b := s.positiveInt("blocksize")
	return func(c *Call) error {
		x := c.In[0]
		if x.Rank() != 4 || x.Shape[2]%b != 0 || x.Shape[3]%b != 0 {
			return fmt.Errorf("%s does not divide into blocks of size %d", x, b)
		}
		n, depth, h, w := x.Shape[0], x.Shape[1], x.Shape[2]/b, x.Shape[3]/b
		c.permute(c.Output(0, x.Type, n, depth*b*b, h, w), x.Reshaped(n, depth, h, b, w, b), []int{0, 3, 5, 1, 2, 4})
		return nil
	}, nil
}

func buildReverseSequence(s *Spec) (Kernel, error) {
	batch, time := s.Int("batch_axis", 1), s.Int("time_axis", 0)
	if min(batch, time) != 0 || max(batch, time) != 1 {
		return nil, errors.New("batch_axis and time_axis must be 0 and 1, in either order")
	}
	return func(c *Call) error {
		x, lengths := c.In[0], c.intsOf(c.In[1])
		if x.Rank() < 2 || len(lengths) != x.Shape[batch] {
			return fmt.Errorf("%d lengths do not suit the input %s", len(lengths), x)
		}
		if err := checkLengths(lengths, x.Shape[time]); err != nil {
			return err
		}
		y, strides := c.Output(0, x.Type, x.Shape...), c.strides(x.Shape)
		copy(y.Bytes, x.Bytes)
		for b, length := range lengths {
			for t := range length {
				copyElements(y, b*strides[batch]+t*strides[time], x, b*strides[batch]+(length-1-t)*strides[time], strides[1])
			}
		}
		return nil
	}, nil
}

func checkLengths(lengths []int, steps int) error {
	for _, length := range lengths {
		if length < 0 || length > steps {
			return fmt.Errorf("the sequence length %d is not between 0 and %d", length, steps)
		}
	}
	return nil
}
