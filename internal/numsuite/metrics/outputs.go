package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/audio"
	"qtool/internal/dataset"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/pass"
	"qtool/internal/tensor"
)

// ErrIncomparable means that both models ran, and no output had one shape in both, as when a model decides its length.
var ErrIncomparable = errors.New("no output can be compared")

// Output compares one output of the two models.
type Output struct {
	Name string `json:"name"`
	Metrics
	// UnpaddedSQNR leaves out the positions that an attention mask marks as padding. It is nil when there are none.
	UnpaddedSQNR *float64 `json:"unpadded_sqnr_db"`
	Flags        []Flag   `json:"flags"`
	// Decisions is nil unless the output holds class scores.
	Decisions *Decisions `json:"decisions"`
	// Sound is nil unless the output is a waveform.
	Sound *Sound `json:"sound,omitempty"`
	// WorstSamples start with the worst.
	WorstSamples []Sample `json:"worst_samples"`

	// margin is how far Quality may be from that of all samples like these.
	margin float64
	// carried says that the output is a state for the next run.
	carried bool
}

// Quality is the SQNR by which the output is ranked: that of a waveform's spectrum, and else that of its values.
func (o Output) Quality() float64 {
	if o.Sound != nil {
		return o.Sound.quality()
	}
	return o.valueSQNR()
}

// Figure names the output's chief figure, with its value.
func (o Output) Figure() string {
	if o.Sound != nil {
		return o.Sound.String()
	}
	return fmt.Sprintf("SQNR %.1f dB", o.Quality())
}

// valueSQNR leaves out padding, where there is any.
func (o Output) valueSQNR() float64 {
	if o.UnpaddedSQNR != nil {
		return *o.UnpaddedSQNR
	}
	return o.SQNR
}

// Deciding returns the outputs that a model is judged by. Beside a waveform the others are by-products, and a carried
// state matters only by what it does to the others.
func Deciding(outputs []Output) []Output {
	for _, minor := range []func(Output) bool{func(o Output) bool { return o.Sound == nil }, func(o Output) bool { return o.carried }} {
		if rest := slices.DeleteFunc(slices.Clone(outputs), minor); len(rest) > 0 {
			return rest
		}
	}
	return outputs
}

// Worst returns the output of the lowest quality.
func Worst(outputs []Output) Output {
	return slices.MinFunc(Deciding(outputs), func(a, b Output) int { return cmp.Compare(a.Quality(), b.Quality()) })
}

// outputTally sums one output over samples.
type outputTally struct {
	Tally
	unpadded kernels.Differences
	parts    parts
	scatter  scatter
	poorest  poorest
	// classifies says that the output holds class scores along its last axis.
	classifies bool
	decisions  decisionTally
	// waveform says that the output is heard as sound wherever it is long enough.
	waveform bool
	sound    soundTally
	// misshapen counts the samples in which the output's shape differed, and example gives the first such shapes.
	misshapen int
	example   string
}

// manyClasses is the length beyond which most of a Softmax's probabilities are expected to round to zero.
const manyClasses = 16

// measureOutputs compares one sample's outputs, and returns the function that adds them to the totals.
func (meter *Meter) measureOutputs(s *pass.Sample, got []*tensor.Tensor) func() {
	p, totals := meter.ports, meter.totals
	var records []func()
	sample, want := s.Index, s.Outputs
	for i, j := range p.Outputs {
		if j < 0 || !tensor.Castable(want[i].Type) || !tensor.Castable(got[j].Type) {
			continue
		}
		t, shape := &totals[i], want[i].Shape
		if t.waveform && want[i].Len() >= audio.ShortestSound {
			records = append(records, t.hear(sample, want[i].Floats(), got[j].Floats()))
			continue
		}
		if !slices.Equal(shape, got[j].Shape) {
			example := fmt.Sprintf("%v in the reference and %v in the candidate", shape, got[j].Shape)
			records = append(records, func() {
				if t.misshapen++; t.misshapen == 1 {
					t.example = example
				}
			})
			continue
		}
		a, b, axes := want[i].Floats(), got[j].Floats(), len(shape)
		if axes > 0 && shape[axes-1] > manyClasses && p.Ref.Outputs()[i].Producer().Is("Softmax") {
			axes--
		}
		var d kernels.Differences
		d.Compare(a, b)
		unpadded := d
		x, y := s.Unpad(want[i], got[j])
		if x != want[i] {
			unpadded, a, b, shape = kernels.Differences{}, x.Floats(), y.Floats(), x.Shape
			unpadded.Compare(a, b)
		}
		split := splitParts(a, b, shape, axes)
		var decisions decisionTally
		if t.classifies {
			decisions = decide(x, y)
		}
		scored := newSample(sample, unpadded, x, y, t.classifies)
		records = append(records, func() {
			t.poorest.add(scored)
			t.decisions.add(decisions)
			t.scatter.add(unpadded)
			t.Add(sample, d)
			t.unpadded.Add(unpadded)
			t.parts.add(split)
		})
	}
	return pass.All(records)
}

// results returns the figures of the outputs that could be compared, and a note on each of the others.
func (meter *Meter) results(data *dataset.Set) (outputs []Output, notes []string, err error) {
	p, totals := meter.ports, meter.totals
	for i, v := range p.Ref.Outputs() {
		t := &totals[i]
		m := t.Metrics(data)
		switch {
		case p.Outputs[i] < 0:
			notes = append(notes, fmt.Sprintf("the candidate has no output %q", v.Name))
		case t.misshapen > 0:
			notes = append(notes, fmt.Sprintf("output %q is left out of %d of the samples, where its shape differs: %s", v.Name, t.misshapen, t.example))
		case m == nil:
			notes = append(notes, fmt.Sprintf("output %q holds no numbers to compare", v.Name))
		}
		if m != nil {
			flags := append(append([]Flag{}, NonFiniteFlags(m)...), t.parts.flags(m.SQNR)...)
			o := Output{Name: v.Name, Metrics: *m, Flags: flags, Decisions: t.decisions.result(), Sound: t.sound.result(), margin: t.scatter.margin()}
			o.carried = slices.ContainsFunc(data.States(), func(s dataset.State) bool { return s.Output == v.Name })
			o.WorstSamples = t.poorest.named(data)
			if t.unpadded.Count < t.Count {
				o.UnpaddedSQNR = new(SQNR(t.unpadded))
			}
			outputs = append(outputs, o)
		}
	}
	if outputs == nil {
		return nil, nil, fmt.Errorf("%w: %s", ErrIncomparable, notes[0])
	}
	return outputs, notes, nil
}
