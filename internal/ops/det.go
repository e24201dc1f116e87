package ops

import (
	"fmt"

	"gonum.org/v1/gonum/mat"

	"qtool/internal/tensor"
)

func init() { register("Det", 11, plainKernel(determinant)) }

func determinant(c *Call) error {
	x := c.In[0]
	batch := x.Rank() - 2
	if batch < 0 || x.Shape[batch] != x.Shape[batch+1] {
		return fmt.Errorf("the input %s does not hold square matrices", x)
	}
	n, values, dets := x.Shape[batch], valuesAs[float64](c, x), Scratch[float64](c, tensor.Count(x.Shape[:batch]))
	for i := range dets {
		if dets[i] = 1; n > 0 {
			dets[i] = mat.Det(mat.NewDense(n, n, values[i*n*n:][:n*n]))
		}
	}
	storeOutput(c, 0, x.Type, dets, x.Shape[:batch]...)
	return nil
}
