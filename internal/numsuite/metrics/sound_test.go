package metrics_test

import (
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/tensor"
)

// filter gives its input as a waveform, times a gain and without its first samples.
func filter(gain float32, dropped int) *ir.Model {
	weight := tensor.New(tensor.Float32, 1, 1, dropped+2)
	weight.Floats()[dropped] = gain
	return fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Conv", x, weight) }, 1, 1, -1)
}

func TestAWaveformIsJudgedByItsSpectrumAndLength(t *testing.T) {
	data := fixture.Samples(irtest.New(13), 2, 1, 1, 10001)
	for name, c := range map[string]struct {
		cand                   *ir.Model
		distance, lengthChange float64
		want                   metrics.Grade
	}{
		"inverted":         {filter(-1, 0), 0, 0, metrics.Good},
		"a little shorter": {filter(1, 256), 0, 2.56, metrics.Good},
		"much shorter":     {filter(1, 3072), 0, 30.72, metrics.Poor},
		"quieter":          {filter(0.7, 0), 3.1, 0, metrics.Fair},
		"half as loud":     {filter(0.5, 0), 6.02, 0, metrics.Poor},
	} {
		r := score(t, filter(1, 0), c.cand, data, metrics.Scoring{})
		fixture.Near(t, name+": the distance", r.Outputs[0].Sound.Distance, c.distance, 0.6)
		fixture.Near(t, name+": the change of length", r.Outputs[0].Sound.LengthChange, c.lengthChange, 0.001)
		if v := r.Verdict(); v.Grade != c.want || !strings.Contains(v.Reason, "spectral distance") {
			t.Errorf("%s: %+v, want %s", name, v, c.want)
		}
		if misses := (metrics.Goal{MaxDistance: new(1.0)}).Misses(r.Outputs, nil); (misses != nil) != (c.distance > 1) {
			t.Errorf("%s: misses %v", name, misses)
		}
	}
}

func TestAnOutputShorterThanAFrameIsJudgedByItsValues(t *testing.T) {
	r := score(t, filter(1, 0), filter(-1, 0), fixture.Samples(irtest.New(13), 2, 1, 1, 500), metrics.Scoring{})
	if r.Outputs[0].Sound != nil || r.Verdict().Grade != metrics.Poor {
		t.Errorf("got %+v", r.Outputs[0])
	}
	if misses := (metrics.Goal{MaxDistance: new(1.0)}).Misses(r.Outputs, nil); len(misses) != 1 {
		t.Errorf("a distance that cannot be measured must be missed: %v", misses)
	}
}
