package emit

import (
	"slices"

	"qtool/internal/qdq"
)

// unshareCodes gives each DQ its own integers, since TensorRT refuses any that have another reader.
func (w *writer) unshareCodes() {
	for _, n := range slices.Collect(w.model.Nodes()) {
		if qdq.IsDequantize(n) && n.Int("block_size", 0) == 0 {
			w.unshare(n, 0)
		}
	}
}
