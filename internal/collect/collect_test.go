package collect

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/observe"
	"qtool/internal/tensor"
)

// recorder commits the first element of each value that it is shown.
type recorder struct {
	pending []float32
	to      *[]float32
	refused float32
}

func (r *recorder) Begin(*Sample) { r.pending = nil }

func (r *recorder) Observe(_ int, t *tensor.Tensor) error {
	if t.Floats()[0] == r.refused {
		return errors.New("refused")
	}
	r.pending = append(r.pending, t.Floats()[0])
	return nil
}

func (r *recorder) End() error { return nil }

func (r *recorder) Commit() { *r.to = append(*r.to, r.pending...) }

func recording(to *[]float32, v *ir.Value) Need {
	return Need{Values: []*ir.Value{v}, NewCollector: func() Collector { return &recorder{to: to, refused: 0.5} }}
}

// counting returns samples filled with 0, 1, 2 and so on. Early ones are long, so that later ones finish first.
func counting(n int) (*dataset.Set, []float32) {
	var feeds [][]*tensor.Tensor
	var numbers []float32
	for i := range n {
		numbers = append(numbers, float32(i))
		feeds = append(feeds, []*tensor.Tensor{tensor.Vector(slices.Repeat(numbers[i:], 1+200000>>i)...)})
	}
	return dataset.FromTensors(feeds), numbers
}

func plus(numbers []float32, step float32) (sums []float32) {
	for _, n := range numbers {
		sums = append(sums, n+step)
	}
	return sums
}

// chain adds 1 to its input again and again.
func chain(length int) (m *ir.Model, values []*ir.Value) {
	b := irtest.New(17)
	values = append(values, b.Input("x", tensor.Float32, -1))
	for i := range length {
		values = append(values, b.Op("Add", values[i], tensor.Scalar[float32](1)))
	}
	return b.Model(values[length]), values
}

func TestOnePassFeedsEveryNeedInOrder(t *testing.T) {
	m, values := chain(2)
	data, numbers := counting(20)
	for _, jobs := range []int{1, 4} {
		var first, second []float32
		stats, err := Statistics(t.Context(), m, []observe.Target{{Name: "x"}}, data, Options{Jobs: jobs}, recording(&second, values[2]), recording(&first, values[1]))
		if err != nil {
			t.Fatal(err)
		}
		if _, hi := stats.Tensor("x").Extremes(); hi != 19 || !slices.Equal(first, plus(numbers, 1)) || !slices.Equal(second, plus(numbers, 2)) {
			t.Errorf("%d jobs: got %v, %v and %v", jobs, hi, first, second)
		}
	}
}

func TestACollectorsErrorNamesTheSample(t *testing.T) {
	m, values := chain(1)
	data, _ := counting(20)
	need := Need{Values: values[:1], NewCollector: func() Collector { return &recorder{to: new([]float32), refused: 3} }}
	if err := Run(t.Context(), m, data, Options{Jobs: 4}, need); err == nil || !strings.Contains(err.Error(), "data[3]: refused") {
		t.Errorf("got %v", err)
	}
}

func TestWalkShowsEachStopWhatAWholeRunWould(t *testing.T) {
	m, values := chain(12)
	data, numbers := counting(6)
	var stops [][]*ir.Node
	for _, v := range slices.Backward(values[1:]) {
		stops = append(stops, []*ir.Node{v.Producer()})
	}
	var sizes []int
	err := Walk(t.Context(), m, data, stops, Position{}, nil, Options{Jobs: 3}, func(s *Segment) error {
		sizes = append(sizes, len(s.Stops))
		for i, stop := range s.Stops {
			run := s.Run
			// The other segments leave it to Walk to move the samples on.
			if len(sizes) == 2 && i == len(s.Stops)-1 {
				run = s.Finish
			}
			var got []float32
			if err := run(t.Context(), recording(&got, stops[stop][0].Input(0))); err != nil {
				return err
			}
			if want := plus(numbers, float32(11-stop)); !slices.Equal(got, want) {
				t.Errorf("stop %d saw %v, want %v", stop, got, want)
			}
		}
		return nil
	})
	if err != nil || !slices.Equal(sizes, []int{5, 5, 2}) {
		t.Errorf("segments of %v stops, %v", sizes, err)
	}
}

func TestWalkReachesStopsInSubgraphs(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1)
	var inner []*ir.Node
	branch := func(b *irtest.Builder) []*ir.Value {
		inner = append(inner, b.Node("Abs", 1, b.Op("Add", x, tensor.Scalar[float32](1))))
		return inner[len(inner)-1].Outputs()
	}
	aside := b.Op("If", tensor.Scalar(true), b.Subgraph("then_branch", branch), b.Subgraph("else_branch", branch))
	data, numbers := counting(3)
	var got []float32
	err := Walk(t.Context(), b.Model(b.Op("Neg", x), aside), data, [][]*ir.Node{inner[:1]}, Position{}, nil, Options{}, func(s *Segment) error {
		return s.Finish(t.Context(), recording(&got, inner[0].Input(0)))
	})
	if err != nil || !slices.Equal(got, plus(numbers, 1)) {
		t.Errorf("got %v, %v", got, err)
	}
}
