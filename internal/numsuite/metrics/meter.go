package metrics

import (
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/numsuite/pass"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

// Result is what two models' outputs show.
type Result struct {
	Samples int      `json:"samples"`
	Outputs []Output `json:"outputs"`
	// Accuracy is nil unless it was asked for, and Language unless the models are causal language models.
	Accuracy *Accuracy `json:"accuracy"`
	Language *Language `json:"language"`
	Notes    []string  `json:"notes"`
}

// Scoring says whether the first output is scored as classes, against Labels if there are any.
type Scoring struct {
	Accuracy bool
	Labels   [][]int64
}

// Meter compares the outputs of two models, sample by sample.
type Meter struct {
	ports    *pass.Ports
	samples  int
	totals   []outputTally
	accuracy *scorer
	language *languageScorer
	// hearsSound is apart from the totals, since workers ask for it while those change.
	hearsSound bool
}

// NewMeter returns a meter that has seen no sample.
func NewMeter(r *pass.Reference, p *pass.Ports, scoring Scoring) (meter *Meter, err error) {
	meter = &Meter{ports: p, totals: make([]outputTally, len(p.Outputs)), language: newLanguageScorer(p)}
	judged, outputs := sensitivity.JudgedOutputs(r.Model)
	for i, v := range outputs {
		t := &meter.totals[slices.Index(r.Graph.Outputs(), v)]
		t.classifies, t.waveform = judged[i].Centred, judged[i].Waveform
		meter.hearsSound = meter.hearsSound || t.waveform
	}
	if scoring.Accuracy {
		meter.accuracy, err = newScorer(p, scoring.Labels)
	}
	return meter, err
}

// HearsSound reports whether the reference has a waveform among its outputs.
func (meter *Meter) HearsSound() bool { return meter.hearsSound }

// Measure compares the candidate's outputs with the sample's, and returns the function that adds them to the totals.
func (meter *Meter) Measure(s *pass.Sample, got []*tensor.Tensor) (func(), error) {
	records := []func(){func() { meter.samples++ }, meter.measureOutputs(s, got), meter.language.measure(s, got)}
	if meter.accuracy != nil {
		record, err := meter.accuracy.measure(s, got)
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return pass.All(records), nil
}

// Result returns the figures so far. data names the samples.
func (meter *Meter) Result(data *dataset.Set) (*Result, error) {
	outputs, notes, err := meter.results(data)
	if err != nil {
		return nil, err
	}
	r := &Result{
		Samples: meter.samples, Outputs: outputs, Accuracy: meter.accuracy.result(), Language: meter.language.result(),
		Notes: append([]string{}, notes...),
	}
	if r.Language != nil {
		// Its outputs differ in scale from position to position by nature, and its decisions are in Language.
		for i := range outputs {
			outputs[i].Flags = slices.DeleteFunc(outputs[i].Flags, func(f Flag) bool { return f.Kind == SmallScale })
			outputs[i].Decisions = nil
		}
	}
	return r, nil
}
