package pipeline

import (
	"context"
	"math"
	"slices"

	"qtool/internal/collect"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// findInputPeaks measures the inputs that NVFP4 needs a global scale for. Calibration would do, but AWQ cannot rename
// values that are observed.
func (j Job) findInputPeaks(ctx context.Context, p *Prepared) error {
	nodes, inputs := p.Model.NodesByName(), map[*plan.Operand]*ir.Value{}
	var values []*ir.Value
	for _, l := range p.Plan.Layers {
		if w := l.Weight(); w != nil && w.BlockInput && w.Scheme.Format.Scales != tensor.Float8E8M0 {
			if inputs[w] = nodes[w.Node].Input(0); !slices.Contains(values, inputs[w]) {
				values = append(values, inputs[w])
			}
		}
	}
	if values == nil {
		return nil
	}
	if j.Data == nil {
		j.warn("without --data, the inputs of NVFP4 products get a global scale of 1, which clips values above 2688")
		return nil
	}
	opts := j.collectOptions()
	opts.Label = "finding global scales"
	peaks, err := collect.Peaks(ctx, p.Model, values, j.Data, opts, func(*ir.Value) float32 { return math.MaxFloat32 })
	for w, v := range inputs {
		w.InputPeak = peaks[v]
	}
	return err
}
