package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Each of these operators is a standard one between a DequantizeLinear and a QuantizeLinear, and runs as that.
func init() {
	for op, build := range map[string]Builder{
		"QLinearAdd":               qlinearOf("Add"),
		"QLinearMul":               qlinearOf("Mul"),
		"QLinearSigmoid":           qlinearOf("Sigmoid"),
		"QLinearLeakyRelu":         qlinearOf("LeakyRelu", "alpha"),
		"QLinearGlobalAveragePool": qlinearPool("GlobalAveragePool"),
		"QLinearAveragePool":       qlinearPool("AveragePool", "auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"),
		"QLinearSoftmax":           buildQLinearSoftmax,
		"QLinearConcat":            buildQLinearConcat,
		"QLinearWhere":             buildQLinearWhere,
	} {
		registerIn(ir.MicrosoftDomain, op, 1, build)
	}
}

// qlinearLayout says where a QLinear operator keeps its inputs.
type qlinearLayout struct {
	// plain inputs come first and are passed on as they are.
	plain int
	// operands counts the triples of a tensor, its scale and its zero point, which begin at input first.
	first, operands int
	// result is the position of the output's scale, which its zero point follows.
	result int
}

func (l qlinearLayout) wrap(s *Spec, op Kernel) Kernel {
	dequantize, quantize := s.part("DequantizeLinear"), s.part("QuantizeLinear")
	return fused(func(c *Call, p *steps) {
		inputs := slices.Clone(c.In[:l.plain])
		for at := l.first; at < l.first+3*l.operands; at += 3 {
			inputs = append(inputs, p.do(dequantize, c.In[at], c.In[at+1], c.Input(at+2)))
		}
		zero := c.Input(l.result + 1)
		if zero == nil {
			zero = tensor.New(c.In[l.first].Type)
		}
		p.into(0, quantize, p.do(op, inputs...), c.In[l.result], zero)
	})
}

// qlinearOf builds an operator whose operands are followed by the output's scale and zero point.
func qlinearOf(op string, attrs ...string) Builder {
	return func(s *Spec) (Kernel, error) {
		operands := (len(s.Node.Inputs()) - 1) / 3
		return qlinearLayout{operands: operands, result: 3 * operands}.wrap(s, s.part(op, s.handOn(attrs...)...)), nil
	}
}

func qlinearPool(op string, attrs ...string) Builder {
	return func(s *Spec) (Kernel, error) {
		if s.Bool("channels_last", false) {
			return nil, errors.New("unsupported attribute channels_last")
		}
		return qlinearOf(op, attrs...)(s)
	}
}

func buildQLinearSoftmax(s *Spec) (Kernel, error) {
	softmax := s.partAt(s.positiveInt("opset"), "Softmax", ir.Int("axis", s.Int("axis", -1)))
	return qlinearLayout{operands: 1, result: 3}.wrap(s, softmax), nil
}

func buildQLinearConcat(s *Spec) (Kernel, error) {
	n := len(s.Node.Inputs())
	if n < 5 || n%3 != 2 {
		return nil, fmt.Errorf("%d inputs are not a scale, a zero point and three for each operand", n)
	}
	return qlinearLayout{first: 2, operands: n / 3}.wrap(s, s.part("Concat", s.handOn("axis")...)), nil
}

func buildQLinearWhere(s *Spec) (Kernel, error) {
	return qlinearLayout{plain: 1, first: 1, operands: 2, result: 7}.wrap(s, s.part("Where")), nil
}
