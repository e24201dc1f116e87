package opinfo

import (
	"slices"
	"strings"

	"qtool/internal/ir"
)

// WaveformWriters returns the last products before an output that holds sound, or nil for any other output.
// It holds sound if its name says so, or if those products are convolutions that filter into one or two channels.
func WaveformWriters(output *ir.Value) (writers []*ir.Node) {
	filtered, seen := true, map[*ir.Node]bool{}
	for pending := []*ir.Value{output}; len(pending) > 0; pending = pending[1:] {
		n := pending[0].Producer()
		if n == nil || seen[n] || n.Is("Shape", "Size") {
			continue
		}
		seen[n] = true
		if IsProduct(n) {
			writers, filtered = append(writers, n), filtered && isSoundFilter(n)
			continue
		}
		// These make scores or decisions of a signal.
		if n.Is("Sigmoid", "Softmax", "LogSoftmax", "ArgMax") || strings.HasPrefix(n.Op, "Reduce") || strings.HasSuffix(n.Op, "Pool") {
			filtered = false
		}
		pending = append(pending, n.Inputs()...)
	}
	if filtered || slices.Contains([]string{"waveform", "wav", "audio", "audio_values"}, strings.ToLower(output.Name)) {
		return writers
	}
	return nil
}

func isSoundFilter(n *ir.Node) bool {
	if !n.Is("Conv", "ConvTranspose") || n.Input(1) == nil {
		return false
	}
	weight := n.Input(1).Const
	if producer := n.Input(1).Producer(); producer != nil {
		weight = producer.ConstantValue()
	}
	if weight == nil || weight.Rank() != 3 {
		return false
	}
	return WeightLayout(n, weight.Shape).Outputs <= 2 && weight.Shape[2] > 1
}
