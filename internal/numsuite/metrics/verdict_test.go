package metrics_test

import (
	"slices"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/tensor"
)

const classes = 4

// classifier gives its input as scores, times a gain and plus a bias for each class.
func classifier(gain float32, bias [classes]float32, shape ...int) *ir.Model {
	weight := tensor.New(tensor.Float32, classes, classes)
	for i := range classes {
		weight.Floats()[i*classes+i] = gain
	}
	return fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value {
		return b.Op("Add", b.Op("MatMul", x, weight), tensor.Vector(bias[:]...))
	}, shape...)
}

func TestAClassifierIsJudgedByItsDecisionsToo(t *testing.T) {
	plain, offset := classifier(1, [classes]float32{}, 1, classes), classifier(1, [classes]float32{100, 100, 100, 100}, 1, classes)
	halved := classifier(0.5, [classes]float32{}, 1, classes)
	for name, c := range map[string]struct {
		ref, cand *ir.Model
		samples   int
		want      metrics.Grade
	}{
		"6 dB with the same decisions":    {plain, halved, 40, metrics.Fair},
		"too few of them to tell":         {plain, halved, 6, metrics.Poor},
		"always the same class":           {classifier(1, [classes]float32{50}, 1, classes), classifier(0.5, [classes]float32{25}, 1, classes), 40, metrics.Poor},
		"40 dB of which all is offset":    {offset, classifier(1, [classes]float32{101, 99, 100, 100}, 1, classes), 40, metrics.Poor},
		"an offset and little error":      {offset, classifier(1.01, [classes]float32{100, 100, 100, 100}, 1, classes), 40, metrics.Good},
		"6 dB from what is no classifier": {fixture.Through(fixture.Identity, 1, classes), halved, 40, metrics.Poor},
	} {
		data := fixture.Samples(irtest.New(13), c.samples, 1, classes)
		if v := score(t, c.ref, c.cand, data, metrics.Scoring{}).Verdict(); v.Grade != c.want {
			t.Errorf("%s: %+v, want %s", name, v, c.want)
		}
	}
}

// lines makes a sequence of scores from each string. The blank is 0; at a letter, class 1 barely beats it.
func lines(texts ...string) *dataset.Set {
	var feeds [][]*tensor.Tensor
	for _, text := range texts {
		steps := tensor.New(tensor.Float32, 1, len(text), classes)
		for i, c := range text {
			if c == 'x' {
				steps.Floats()[i*classes+1] = 0.1
			} else {
				steps.Floats()[i*classes+int(c-'0')] = 1
			}
		}
		feeds = append(feeds, []*tensor.Tensor{steps})
	}
	return dataset.FromTensors(feeds)
}

func TestAReaderIsJudgedByWholeSequences(t *testing.T) {
	// The candidate turns each close call into a blank, which matters only where no repeat stands beside it.
	ref, cand := classifier(1, [classes]float32{}, 1, -1, classes), classifier(0.5, [classes]float32{0.1}, 1, -1, classes)
	rest := strings.Repeat("00230", 8)
	for start, want := range map[string]metrics.Grade{"x1": metrics.Fair, "x0": metrics.Poor} {
		o := score(t, ref, cand, lines(slices.Repeat([]string{start + rest}, 16)...), metrics.Scoring{}).Outputs[0]
		if d := o.Decisions; d.Sequences != 16 || d.Agreement.Percent < 97 || (d.Reading.Percent == 100) != (want == metrics.Fair) || o.Verdict().Grade != want {
			t.Errorf("%s: %+v, %+v", start, d, o.Verdict())
		}
	}
}

func TestACheckTakesMoreSamplesWhenInDoubt(t *testing.T) {
	ref := fixture.Through(fixture.Identity, 1, 1)
	steady := slices.Repeat([][]float32{{1}}, 128)
	// One sample holds most of the signal.
	uneven := slices.Clone(steady)
	uneven[0] = []float32{30}
	for name, c := range map[string]struct {
		rows    [][]float32
		noise   float32
		samples int
	}{
		"40 dB": {steady, 0.01, 16}, "0 dB": {steady, 1, 16}, "near the line": {steady, 0.17, 128}, "few samples": {steady[:5], 0.17, 5},
		"uneven samples": {uneven, 0.3, 128},
	} {
		r, err := metrics.Check(t.Context(), ref, fixture.Through(fixture.Adding(c.noise), 1, 1), fixture.RowsOf(c.rows...), false, 2)
		if err != nil || r.Samples != c.samples {
			t.Fatalf("%s: %+v, %v", name, r, err)
		}
		if whole := score(t, ref, fixture.Through(fixture.Adding(c.noise), 1, 1), fixture.RowsOf(c.rows...), metrics.Scoring{}); c.samples == len(c.rows) {
			fixture.Near(t, name, r.Outputs[0].SQNR, whole.Outputs[0].SQNR, 1e-6)
		}
	}
}
