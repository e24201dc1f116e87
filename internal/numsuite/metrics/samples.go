package metrics

import (
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Sample is how an output fared on one sample, without its padding. A waveform's SQNR is that of its spectrum.
type Sample struct {
	// Index counts among the samples that were compared.
	Index int     `json:"-"`
	Name  string  `json:"name"`
	SQNR  float64 `json:"sqnr_db"`
	// Classes are those that the reference and the candidate pick, where the output is one row of class scores.
	Classes []int `json:"classes,omitempty"`
}

// newSample returns nil when there was nothing to compare.
func newSample(index int, d kernels.Differences, ref, cand *tensor.Tensor, classifies bool) *Sample {
	if d.Count+d.Broken == 0 {
		return nil
	}
	s := &Sample{Index: index, SQNR: SQNR(d)}
	if classifies && d.Broken == 0 && ref.Rank() > 0 && ref.Len() == ref.Shape[ref.Rank()-1] {
		for _, scores := range [][]float32{ref.Floats(), cand.Floats()} {
			s.Classes = append(s.Classes, slices.Index(scores, slices.Max(scores)))
		}
	}
	return s
}

// mostPoorest is enough samples to show what the worst have in common.
const mostPoorest = 6

// poorest keeps the samples of the lowest SQNR in order. Of equals, the earlier comes first.
type poorest []Sample

func (p *poorest) add(s *Sample) {
	if s == nil {
		return
	}
	at := len(*p)
	for at > 0 && (*p)[at-1].SQNR > s.SQNR {
		at--
	}
	*p = slices.Insert(*p, at, *s)[:min(len(*p)+1, mostPoorest)]
}

func (p poorest) named(data *dataset.Set) []Sample {
	samples := append([]Sample{}, p...)
	for i := range samples {
		samples[i].Name = data.Name(samples[i].Index)
	}
	return samples
}
