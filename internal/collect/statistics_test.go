package collect

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/observe"
	"qtool/internal/tensor"
)

// twoSteps observes an input and its Relu.
func twoSteps() (*ir.Model, []observe.Target) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1, 4, -1)
	y := b.Op("Relu", x)
	return b.Model(b.Op("Neg", y)), []observe.Target{{Name: x.Name}, {Name: y.Name, ChannelAxis: new(1)}}
}

func samples(n, length int, deviation func(i int) float32) (feeds [][]*tensor.Tensor) {
	b := irtest.New(17)
	for i := range n {
		feeds = append(feeds, []*tensor.Tensor{b.Random(deviation(i), 1, 4, length)})
	}
	return feeds
}

func steady(int) float32 { return 1 }

func run(t *testing.T, data *dataset.Set, opts Options) *observe.Stats {
	t.Helper()
	m, targets := twoSteps()
	stats, err := Statistics(t.Context(), m, targets, data, opts)
	if err != nil {
		t.Fatal(err)
	}
	return stats
}

func encoded(t *testing.T, stats *observe.Stats) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := stats.Write(&file); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestBytesDependOnNeitherJobsNorOrderNorShards(t *testing.T) {
	feeds := samples(13, 3000, func(i int) float32 { return float32(1 + i) })
	data := dataset.FromTensors(feeds)
	want := encoded(t, run(t, data, Options{Jobs: 1}))
	if !bytes.Equal(want, encoded(t, run(t, data, Options{Jobs: 5}))) {
		t.Error("jobs change the statistics")
	}
	if !bytes.Equal(want, encoded(t, run(t, data.Select(rand.New(rand.NewPCG(1, 1)).Perm(13)), Options{Jobs: 2}))) {
		t.Error("order changes the statistics")
	}
	merged := new(observe.Stats)
	for _, i := range []int{3, 1, 4, 2} {
		if err := merged.Merge(run(t, data.Shard(i, 4), Options{})); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(want, encoded(t, merged)) {
		t.Error("sharding changes the statistics")
	}
	if !bytes.Equal(want, encoded(t, runInParts(t, data, Options{}))) {
		t.Error("gathering in parts changes the statistics")
	}
}

// runInParts takes the last sample and every third one first.
func runInParts(t *testing.T, data *dataset.Set, opts Options) *observe.Stats {
	t.Helper()
	m, targets := twoSteps()
	g := NewGathering(targets, data)
	err := g.Add(t.Context(), m, data.Select([]int{data.Len() - 1}), opts)
	for _, share := range []int{3, 1} {
		if rest := g.Rest(); err == nil && rest.Len() > 0 {
			err = g.Add(t.Context(), m, rest.Spread(rest.Len()/share), opts)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return g.Stats()
}

func TestWarnings(t *testing.T) {
	withNaN := samples(20, 50, steady)
	tensor.Data[float32](withNaN[7][0])[3] = float32(math.NaN())
	tensor.Data[float32](withNaN[12][0])[3] = float32(math.Inf(1))
	tensor.Data[float32](withNaN[12][0])[9] = float32(math.Inf(-1))
	for name, c := range map[string]struct {
		data *dataset.Set
		want string
	}{
		"ordinary":      {dataset.FromTensors(samples(16, 50, steady)), ""},
		"varied":        {dataset.FromTensors(samples(100, 50, func(i int) float32 { return 1 + float32(i*7%10) })), ""},
		"a small shard": {dataset.FromTensors(samples(16, 50, steady)).Shard(1, 8), ""},
		"one big batch": {dataset.FromTensors([][]*tensor.Tensor{{irtest.New(17).Random(1, 64, 4, 5)}}), ""},
		"few":           {dataset.FromTensors(samples(3, 50, steady)), "only 3 samples"},
		"equal":         {dataset.FromTensors(slices.Repeat(samples(1, 50, steady), 20)), "all 20 samples are equal"},
		"NaN":           {dataset.FromTensors(withNaN), `in 3 values of 2 samples, first in input "x" of data[7]`},
		"growing":       {dataset.FromTensors(samples(40, 50, func(i int) float32 { return float32(1 + i*i) })), "still growing"},
	} {
		for _, jobs := range []int{1, 3} {
			var got, inParts []string
			run(t, c.data, Options{Jobs: jobs, Warn: func(message string) { got = append(got, message) }})
			runInParts(t, c.data, Options{Jobs: jobs, Warn: func(message string) { inParts = append(inParts, message) }})
			if !slices.Equal(got, inParts) {
				t.Errorf("%s on %d jobs: got %q at once, and %q in parts", name, jobs, got, inParts)
			}
			if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
				t.Errorf("%s on %d jobs: got %q, want %q", name, jobs, got, c.want)
			}
		}
	}
}

func TestWarningOfInfinitiesThatTheModelComputes(t *testing.T) {
	b := irtest.New(17)
	y := b.Op("Reciprocal", b.Input("x", tensor.Float32, 8))
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Vector[float32](1, 0, 2, 0, 3, 0, 4, 5)}})
	var got []string
	opts := Options{Warn: func(message string) { got = append(got, message) }}
	_, err := Statistics(t.Context(), b.Model(y), []observe.Target{{Name: "x"}, {Name: y.Name}}, data, opts)
	if err != nil || len(got) != 1 || !strings.Contains(got[0], `in 3 values of 1 tensor, first in "Reciprocal:0"`) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestPaddedPositionsAreLeftOut(t *testing.T) {
	b := irtest.New(17)
	x, mask := b.Input("x", tensor.Float32, 2, 3, 1), b.Input("attention_mask", tensor.Int64, 2, 3)
	m := b.Model(b.Op("Neg", x), b.Op("Neg", mask))
	var file bytes.Buffer
	w, err := dataset.NewNPZWriter(t.TempDir(), []string{"x", "attention_mask"})
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "padded.npz")
	if err := errors.Join(w.Add(0, 0, tensor.Of([]float32{1, 2, 900, -900, -3, 4}, 2, 3, 1)), w.Add(0, 1, tensor.Of([]int64{1, 1, 0, 0, 1, 1}, 2, 3)),
		w.Write(&file), w.Close(), os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	for flag, want := range map[string][2]float32{"": {-3, 4}, "none": {-900, 900}} {
		data, err := dataset.Open(path, m.Graph.Feeds(), dataset.Options{Mask: flag})
		if err != nil {
			t.Fatal(err)
		}
		stats, err := Statistics(t.Context(), m, []observe.Target{{Name: "x"}}, data, Options{})
		if err := errors.Join(err, data.Close()); err != nil {
			t.Fatal(err)
		}
		if lo, hi := stats.Tensor("x").Extremes(); [2]float32{lo, hi} != want {
			t.Errorf("mask %q: [%v, %v], want %v", flag, lo, hi, want)
		}
	}
}

func TestABranchNeverTakenHasNoStatistics(t *testing.T) {
	b := irtest.New(17)
	x, condition := b.Input("x", tensor.Float32, 2), b.Input("condition", tensor.Bool)
	var targets []observe.Target
	branch := func(b *irtest.Builder) []*ir.Value {
		inner := b.Op("Neg", x)
		targets = append(targets, observe.Target{Name: inner.Name})
		return []*ir.Value{b.Op("Relu", inner)}
	}
	m := b.Model(b.Op("If", condition, b.Subgraph("then_branch", branch), b.Subgraph("else_branch", branch)))
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Vector[float32](1, -2), tensor.Scalar(true)}})
	stats, err := Statistics(t.Context(), m, targets, data, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if lo, hi := stats.Tensor(targets[0].Name).Extremes(); lo != -1 || hi != 2 || stats.Tensor(targets[1].Name) != nil {
		t.Errorf("taken: [%v, %v]; not taken: %v", lo, hi, stats.Tensor(targets[1].Name))
	}
}

func TestCancellingStopsTheRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m, targets := twoSteps()
	done := 0
	progress := func(string, int) (step, end func()) { return func() { done++; cancel() }, func() {} }
	_, err := Statistics(ctx, m, targets, dataset.FromTensors(samples(50, 5, steady)), Options{Jobs: 1, Progress: progress})
	if !errors.Is(err, context.Canceled) || done != 1 {
		t.Errorf("%d samples ran, and the error is %v", done, err)
	}
}
