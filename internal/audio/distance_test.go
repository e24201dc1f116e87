package audio

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// melody plays each note, with its overtones, for as many samples, and then pauses as long.
func melody(samples int, phase float64, notes ...float64) (signal []float32) {
	for _, hertz := range notes {
		for i := range samples {
			var sum float64
			for k := 1.0; k <= 12; k++ {
				sum += math.Sin(2*math.Pi*k*hertz*float64(i)/assumedRate+k*k*phase) / k
			}
			signal = append(signal, float32(0.2*sum*math.Sin(math.Pi*float64(i)/float64(samples))))
		}
	}
	return append(signal, make([]float32, samples)...)
}

func mapped(signal []float32, f func(float32) float32) []float32 {
	out := make([]float32, len(signal))
	for i, v := range signal {
		out[i] = f(v)
	}
	return out
}

func TestDistanceHearsTheSpectrumAndNotPhaseOrTiming(t *testing.T) {
	tune, random := melody(6000, 0, 220, 330, 262, 440), rand.New(rand.NewPCG(1, 2))
	levels := LevelsOf(tune)
	for name, c := range map[string]struct {
		other       []float32
		least, most float64
	}{
		"itself":          {tune, 0, 0},
		"inverted":        {mapped(tune, func(v float32) float32 { return -v }), 0, 0},
		"other phases":    {melody(6000, 1, 220, 330, 262, 440), 0, 0.2},
		"a tenth slower":  {melody(6600, 0, 220, 330, 262, 440), 0, 0.5},
		"late":            {slices.Concat(make([]float32, 700), tune), 0, 1},
		"half as loud":    {mapped(tune, func(v float32) float32 { return v / 2 }), 1.5, 6.03},
		"hissing":         {mapped(tune, func(v float32) float32 { return v + float32(0.01*random.NormFloat64()) }), 5, 60},
		"other notes":     {melody(6000, 0, 700, 150, 520, 180), 5, 60},
		"cut in the half": {tune[:len(tune)/2], 5, 60},
		"empty":           {nil, 15, 60},
		"not a number":    {mapped(tune, func(float32) float32 { return float32(math.NaN()) }), 15, 60},
	} {
		if got := levels.Distance(levels.Beside(c.other)); !(got >= c.least && got <= c.most) {
			t.Errorf("%s: %.2f dB, want %g to %g", name, got, c.least, c.most)
		}
	}
}

func TestAlignmentPassesEveryFrameWhateverTheLengths(t *testing.T) {
	frames := func(n int) [][]float64 { return slices.Repeat([][]float64{{0}}, n) }
	for _, lengths := range [][2]int{{1, 1}, {1, 900}, {900, 1}, {3, 2000}, {2000, 700}} {
		path := align(frames(lengths[0]), frames(lengths[1]))
		if path[0] != [2]int{lengths[0] - 1, lengths[1] - 1} || path[len(path)-1] != [2]int{} {
			t.Errorf("%v: the path runs from %v to %v", lengths, path[0], path[len(path)-1])
		}
	}
}

func TestTheGradientOfLevelsIsTheirSlope(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	draw := func(float32) float32 { return float32(random.NormFloat64()) }
	signal, direction := mapped(make([]float32, 2000), draw), mapped(make([]float32, 2000), draw)
	levels := LevelsOf(signal)
	weights := mapped(make([]float32, levels.Cells()), draw)
	const step = 1e-3
	moved := func(by float32) Levels {
		other := slices.Clone(signal)
		for i := range other {
			other[i] += by * direction[i]
		}
		return levels.Beside(other)
	}
	var got, want float64
	for i, d := range moved(step).Minus(moved(-step)) {
		want += float64(weights[i]*d) / (2 * step)
	}
	for i, g := range levels.Gradient(signal, weights) {
		got += float64(g * direction[i])
	}
	if math.Abs(got/want-1) > 0.01 {
		t.Errorf("the slope is %g by the gradient and %g by a step", got, want)
	}
}
