package irtest

import (
	"fmt"
	"math"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Describe writes a model as text: its opsets, its graph, and the mean and root mean square of each constant.
// Those have two digits, which processors with different vector units agree on.
func Describe(m *ir.Model) string {
	var text strings.Builder
	fmt.Fprintf(&text, "opsets %v\n%s", m.Opsets, m.Graph)
	for v := range m.Values() {
		if !v.IsConst() {
			continue
		}
		var sum, squares float64
		for _, x := range tensor.Data[float64](tensor.Cast(v.Const, tensor.Float64)) {
			sum += x
			squares += x * x
		}
		count := float64(max(v.Const.Len(), 1))
		fmt.Fprintf(&text, "const %s %s mean %.2g rms %.2g\n", v.Name, ir.TypeOf(v.Const), sum/count, math.Sqrt(squares/count))
	}
	return text.String()
}
