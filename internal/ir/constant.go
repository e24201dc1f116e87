package ir

import "qtool/internal/tensor"

// ConstantValue returns the tensor that a Constant node gives. It is nil for any other node, for a
// reference to a function's attribute, and for plain strings.
func (n *Node) ConstantValue() *tensor.Tensor {
	if !n.Is("Constant") || len(n.Attrs) != 1 {
		return nil
	}
	switch v := n.Attrs[0].Value.(type) {
	case *tensor.Tensor:
		return v
	case *Sparse:
		return v.Dense
	case int64:
		return tensor.Scalar(v)
	case float32:
		return tensor.Scalar(v)
	case []int64:
		return tensor.Vector(v...)
	case []float32:
		return tensor.Vector(v...)
	}
	return nil
}
