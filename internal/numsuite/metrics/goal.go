package metrics

import "fmt"

// Goal holds the thresholds that a candidate must meet. Nil means none.
type Goal struct {
	// MinSQNR and MinCosine hold for every output.
	MinSQNR, MinCosine *float64
	// MaxDrop is in percentage points of top-1 accuracy.
	MaxDrop *float64
	// MaxDistance is the spectral distance of every waveform, in decibels.
	MaxDistance *float64
}

// Misses describes each way in which the figures fall short. accuracy is needed only with MaxDrop.
func (g Goal) Misses(outputs []Output, accuracy *Accuracy) []string {
	var misses []string
	for _, o := range outputs {
		if o.NonFinite > 0 && g != (Goal{}) {
			misses = append(misses, fmt.Sprintf("output %q has NaN or infinite values", o.Name))
		}
		if g.MinSQNR != nil && o.valueSQNR() < *g.MinSQNR {
			misses = append(misses, fmt.Sprintf("output %q has an SQNR of %.2f dB, under %g", o.Name, o.valueSQNR(), *g.MinSQNR))
			if o.Sound != nil {
				misses[len(misses)-1] += " (for a waveform, --max-spectral-distance says more)"
			}
		}
		if g.MaxDistance != nil && o.Sound != nil && o.Sound.Distance > *g.MaxDistance {
			misses = append(misses, fmt.Sprintf("output %q has a spectral distance of %.2f dB, over %g", o.Name, o.Sound.Distance, *g.MaxDistance))
		}
		if g.MinCosine != nil && o.Cosine < *g.MinCosine {
			misses = append(misses, fmt.Sprintf("output %q has a cosine of %.6f, under %g", o.Name, o.Cosine, *g.MinCosine))
		}
	}
	if g.MaxDistance != nil && Worst(outputs).Sound == nil {
		misses = append(misses, "no output is a waveform, so none has a spectral distance")
	}
	if g.MaxDrop != nil && accuracy.Drop.Percent > *g.MaxDrop {
		what := "top-1 accuracy drops by %.2f points, over %g"
		if accuracy.Reference == nil {
			what = "top-1 differs from the reference's on %.2f%% of rows, over %g"
		}
		misses = append(misses, fmt.Sprintf(what, accuracy.Drop.Percent, *g.MaxDrop))
	}
	return misses
}
