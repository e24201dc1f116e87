// Package metrics measures a candidate's tensors against a reference's, and judges a model by its outputs.
package metrics

import (
	"math"

	"qtool/internal/dataset"
	"qtool/internal/kernels"
)

// ExactSQNR is the SQNR given to tensors that are identical, since JSON has no infinity.
const ExactSQNR = 200.0

// Metrics measure a candidate's tensor against the reference's, over all samples together.
type Metrics struct {
	// SQNR is in decibels, from -ExactSQNR to ExactSQNR.
	SQNR         float64 `json:"sqnr_db"`
	Cosine       float64 `json:"cosine"`
	MSE          float64 `json:"mse"`
	NormalizedL2 float64 `json:"normalized_l2"`
	MaxError     float64 `json:"max_error"`
	// WorstSample names the sample with the lowest SQNR of its own.
	WorstSample     string  `json:"worst_sample"`
	WorstSampleSQNR float64 `json:"worst_sample_sqnr_db"`
	// NonFinite counts the elements that are NaN or infinite in one model only. They are in no other figure.
	NonFinite int64 `json:"non_finite"`
}

// Decibels returns the SQNR for sums of squares of a signal and its error.
func Decibels(signal, noise float64) float64 {
	if noise <= 0 {
		return ExactSQNR
	}
	return min(max(10*math.Log10(signal/noise), -ExactSQNR), ExactSQNR)
}

// NoiseShare returns the power of the error at an SQNR, as a fraction of the signal's.
func NoiseShare(sqnr float64) float64 { return math.Pow(10, -sqnr/10) }

// SQNR returns the SQNR of some differences.
func SQNR(d kernels.Differences) float64 {
	if d.Count == 0 && d.Broken > 0 {
		return -ExactSQNR
	}
	return Decibels(d.Signal, d.Noise)
}

// Cosine returns the cosine between the tensors that gave some differences.
func Cosine(d kernels.Differences) float64 {
	norms := math.Sqrt(d.Signal) * math.Sqrt(max(d.Signal-2*d.Dot+d.Noise, 0))
	switch {
	case d.Noise == 0 && (d.Count > 0 || d.Broken == 0):
		return 1
	case norms == 0:
		return 0
	}
	return min(max((d.Signal-d.Dot)/norms, -1), 1)
}

// Tally sums one tensor's differences over samples, which must come in order.
type Tally struct {
	kernels.Differences
	samples   int
	worst     int
	worstSQNR float64
}

// Add includes a sample.
func (t *Tally) Add(sample int, d kernels.Differences) {
	if d.Count+d.Broken == 0 {
		return
	}
	if sqnr := SQNR(d); t.samples == 0 || sqnr < t.worstSQNR {
		t.worst, t.worstSQNR = sample, sqnr
	}
	t.samples++
	t.Differences.Add(d)
}

// Metrics returns nil when the tensor was never compared.
func (t *Tally) Metrics(data *dataset.Set) *Metrics {
	if t.samples == 0 {
		return nil
	}
	sqnr := SQNR(t.Differences)
	m := &Metrics{
		SQNR: sqnr, Cosine: Cosine(t.Differences), MSE: t.Noise / float64(max(t.Count, 1)), MaxError: t.Largest,
		WorstSample: data.Name(t.worst), WorstSampleSQNR: t.worstSQNR, NonFinite: t.Broken,
	}
	if sqnr < ExactSQNR {
		m.NormalizedL2 = math.Sqrt(NoiseShare(sqnr))
	}
	return m
}
