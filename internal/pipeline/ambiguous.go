package pipeline

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/text"
)

// settledPoolOpset is the first in which the runtimes agree on the divisor of a window that hangs over the padding.
const settledPoolOpset = 19

// ambiguities warns of what has one result in qtool's engine, and another in some targets, in float too.
func ambiguities(m *ir.Model) []string {
	var pools []string
	for n := range m.Nodes() {
		strided := slices.ContainsFunc(n.Ints("strides"), func(stride int) bool { return stride > 1 })
		if n.Is("AveragePool") && strided && n.Int("ceil_mode", 0) != 0 && n.Int("count_include_pad", 0) != 0 {
			pools = append(pools, n.String())
		}
	}
	if len(pools) == 0 || m.Opsets.Version("") >= settledPoolOpset {
		return nil
	}
	return []string{fmt.Sprintf("where a pool's last window hangs over the edge, qtool divides it as ONNX Runtime 1.24 does, "+
		"and unlike 1.32 and OpenVINO; for those, export the model at opset %d or later (%s)", settledPoolOpset, text.Some(pools, 3))}
}
