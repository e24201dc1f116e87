package choose_test

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/choose"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/search"
	"qtool/internal/tensor"
)

func TestADecoderThatIsUsableBuysNoAccuracyAtAnyPrice(t *testing.T) {
	best := func(cheapest float64) int {
		points := []search.Point{
			{Option: search.Option{Noise: math.Pow(10, -cheapest/10), Time: 0.5}},
			{Option: search.Option{Noise: math.Pow(10, -(cheapest+2)/10), Time: 0.5, Size: 0.5}},
		}
		return new(choose.Space).Best(choose.AimOf(&recipe.Recipe{}, choose.Decodes, false), points, 0)
	}
	if best(30) != 0 || best(20) != 1 {
		t.Errorf("2 dB for a twentieth of the bytes: choice %d at 30 dB, and %d at 20 dB", best(30), best(20))
	}
}

func TestADecoderPaysMoreTimeToReachItsAim(t *testing.T) {
	for task, want := range map[choose.Task]int{choose.Alone: 0, choose.Encodes: 0, choose.Decodes: 1} {
		aim := choose.AimOf(&recipe.Recipe{}, task, false)
		points := []search.Point{
			{Option: search.Option{Noise: math.Pow(10, -(aim.SQNR-4)/10), Time: 0.4}},
			{Option: search.Option{Noise: math.Pow(10, -aim.SQNR/10), Time: 0.5}},
		}
		if got := new(choose.Space).Best(aim, points, 0); got != want {
			t.Errorf("4 dB for a quarter more time: task %d takes choice %d", task, got)
		}
	}
}

func TestOnlyTheDefaultAimGoesByTheTask(t *testing.T) {
	var aims []float64
	for _, task := range []choose.Task{choose.Alone, choose.Encodes, choose.Decodes} {
		aims = append(aims, choose.AimOf(&recipe.Recipe{}, task, false).SQNR)
		if got := choose.AimOf(&recipe.Recipe{AimSQNR: new(12.0)}, task, true); got != (choose.Aim{SQNR: 12, Firm: true}) {
			t.Errorf("task %d turns the user's aim into %+v", task, got)
		}
	}
	if !(aims[0] < aims[1] && aims[1] < aims[2]) {
		t.Errorf("the aims are %v", aims)
	}
}

// merged multiplies by one weight in both branches of an If. In one of them, a channel of the input dwarfs
// the rest, and the weight ignores it.
func merged() *ir.Model {
	const width = 2048
	b := irtest.New(17)
	x, values, offset := b.Input("x", tensor.Float32, 1, width), b.Random(0.05, width, width), tensor.New(tensor.Float32, width)
	clear(values.Floats()[:width])
	offset.Floats()[0] = 100
	weight := b.Const(values)
	taken := func(b *irtest.Builder) []*ir.Value {
		return []*ir.Value{b.Op("MatMul", b.Op("Sum", x, offset), weight)}
	}
	other := func(b *irtest.Builder) []*ir.Value { return []*ir.Value{b.Op("MatMul", x, weight)} }
	positive := b.Op("Greater", b.Op("ReduceSum", x), tensor.Scalar[float32](0))
	return b.Model(b.Op("If", positive, b.Subgraph("then_branch", taken), b.Subgraph("else_branch", other)))
}

func TestADecodersBranchesAreLiftedTogetherToLeanBlocks(t *testing.T) {
	job := jobFor(t, merged())
	job.Task = choose.Decodes
	var ways []plan.Mode
	for _, l := range must(job.Prepare(t.Context())).Plan.Layers {
		if w := l.Weight(); w != nil {
			ways = append(ways, l.Mode)
			if bits := w.Scheme.BitsPerElement(tensor.Float32); bits != 8.5 {
				t.Errorf("%s has %g bits a weight", l.Name, bits)
			}
		}
	}
	if !slices.Equal(ways, []plan.Mode{plan.WeightOnly, plan.WeightOnly}) {
		t.Errorf("the products are %v", ways)
	}
	if share := float64(must(job.Run(t.Context())).Model.ConstantBytes()) / float64(job.Model.ConstantBytes()); share > 0.28 {
		t.Errorf("the result has %.2f of the bytes", share)
	}
}
