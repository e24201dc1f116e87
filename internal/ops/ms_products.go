package ops

import (
	"errors"
	"fmt"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// These are the products that ONNX Runtime's optimiser writes.
func init() {
	registerIn(ir.MicrosoftDomain, "FusedMatMul", 1, buildFusedMatMul)
	registerIn(ir.MicrosoftDomain, "FusedConv", 1, inFloat32(buildFusedConv))
	registerIn(ir.MicrosoftDomain, "FusedGemm", 1, inFloat32(buildFusedGemm))
}

func buildFusedMatMul(s *Spec) (Kernel, error) {
	m := newMatMul(s, Epilogue{}, s.Bool("transA", false), s.Bool("transB", false), s.Float("alpha", 1))
	rowsFirst := [...]bool{s.Bool("transBatchA", false), s.Bool("transBatchB", false)}
	return func(c *Call) error {
		operands := [...]*tensor.Tensor{c.In[0], c.In[1]}
		for i, t := range operands {
			if !rowsFirst[i] {
				continue
			}
			if t.Rank() < 3 {
				return fmt.Errorf("input %s has no batch to transpose", t)
			}
			operands[i] = batchFirst(c, t)
		}
		return m.run(c, operands[0], operands[1], nil)
	}, nil
}

// batchFirst moves a tensor's first axis to just before its last.
func batchFirst(c *Call, t *tensor.Tensor) *tensor.Tensor {
	perm := c.ints(t.Rank())
	for i := range perm[:len(perm)-2] {
		perm[i] = i + 1
	}
	perm[len(perm)-1] = len(perm) - 1
	moved := &tensor.Tensor{Type: t.Type, Shape: c.pick(t.Shape, perm), Bytes: Scratch[byte](c, len(t.Bytes))}
	c.permute(moved, t, perm)
	return moved
}

var fusedActivations = map[string]func(*Spec) unaryOp{
	"Relu": reluOp, "LeakyRelu": leakyReluOp, "ThresholdedRelu": thresholdedReluOp, "Elu": eluOp, "Selu": seluOp,
	"Sigmoid": sigmoidOp, "HardSigmoid": hardSigmoidOp, "Softplus": softplusOp, "Softsign": softsignOp,
	"Tanh": func(*Spec) unaryOp { return unaryOp{vector: kernels.Tanh} },
}

// thenActivate follows a float32 kernel with the named activation, if any, under the given attributes.
func thenActivate(kernel Kernel, name string, attrs []ir.Attr) (Kernel, error) {
	if name == "" {
		return kernel, nil
	}
	read := fusedActivations[name]
	if read == nil {
		return nil, fmt.Errorf("unsupported activation %q", name)
	}
	op := read(&Spec{Node: ir.NewNode("", name, nil, nil, attrs...), read: map[string]bool{}})
	return func(c *Call) error {
		if err := kernel(c); err != nil {
			return err
		}
		y := c.Out[0].Floats()
		if op.vector != nil {
			op.vector(y, y)
			return nil
		}
		for i, v := range y {
			y[i] = float32(op.float(float64(v)))
		}
		return nil
	}, nil
}

func buildFusedConv(s *Spec) (Kernel, error) {
	name, params := attr(s, "activation", ""), attr[[]float32](s, "activation_params", nil)
	var e Epilogue
	if s.Node.Input(3) != nil {
		e.Addends = 1
	}
	if name == "Clip" {
		if len(params) != 2 {
			return nil, errors.New("the activation Clip needs two activation_params")
		}
		name, e.Clamp, e.Lo, e.Hi = "", true, params[0], params[1]
	}
	var attrs []ir.Attr
	for i, param := range []string{"alpha", "beta"}[:min(len(params), 2)] {
		attrs = append(attrs, ir.Float(param, params[i]))
	}
	kernel, err := buildConv(e)(s)
	if err != nil {
		return nil, err
	}
	return thenActivate(kernel, name, attrs)
}

func buildFusedGemm(s *Spec) (Kernel, error) {
	var attrs []ir.Attr
	for _, param := range []string{"alpha", "beta", "gamma"} {
		if s.Has("activation_" + param) {
			attrs = append(attrs, ir.Float(param, s.Float("activation_"+param, 0)))
		}
	}
	kernel, err := buildGemm(Epilogue{})(s)
	if err != nil {
		return nil, err
	}
	return thenActivate(kernel, attr(s, "activation", ""), attrs)
}
