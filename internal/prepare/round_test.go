package prepare_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/convert"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

// These tests follow the rounding through prepare and convert.

const width, depth, tokens = 32, 7, 128

// residualModel has enough blocks for several segments. The last layer of block loud adds far more than the others.
func residualModel(loud int) (*ir.Model, *dataset.Set) {
	b := irtest.New(17)
	table, gain := b.Weight(tokens, width), slices.Repeat([]float32{1}, width)
	gain[3], gain[20] = 15, 15
	x := b.Op("Gather", table, b.Input("ids", tensor.Int64, 1, -1))
	for i := range depth {
		hidden := b.Op("Relu", b.Op("MatMul", b.Op("LayerNormalization", x, tensor.Vector(gain...)), b.Weight(width, width)))
		deviation := float32(0.002)
		if i == loud {
			deviation = 0.05
		}
		x = b.Op("Add", x, b.Op("MatMul", hidden, b.Random(deviation, width, width)))
	}
	var feeds [][]*tensor.Tensor
	for i := range 5 {
		ids := make([]int64, 8+i)
		for j := range ids {
			ids[j] = int64(10*i+j) % tokens
		}
		feeds = append(feeds, []*tensor.Tensor{tensor.Of(ids, 1, len(ids))})
	}
	return b.Model(b.Op("MatMul", x, b.Op("Transpose", table))), dataset.FromTensors(feeds)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(t *testing.T, recipeName string, data *dataset.Set) (opts prepare.Options) {
	var err error
	opts.Backend, err = backend.Load(backend.Default)
	check(t, err)
	opts.Recipe, err = recipe.Load(recipeName)
	check(t, err)
	opts.Data = data
	return opts
}

func prepared(t *testing.T, float *ir.Model, opts prepare.Options) (*ir.Model, *plan.Plan) {
	t.Helper()
	m := float.Clone()
	check(t, prepare.Rewrite(t.Context(), m, opts))
	p, err := prepare.Plan(t.Context(), m, opts)
	check(t, err)
	return m, p
}

func sqnr(t *testing.T, float, m *ir.Model, data *dataset.Set) float64 {
	t.Helper()
	r, err := numsuite.Compare(t.Context(), float, m, data, numsuite.Options{Jobs: 1})
	check(t, err)
	return r.Outputs[0].SQNR
}

func TestDataHelpsAndThePreparedModelStaysFloat(t *testing.T) {
	float, data := residualModel(2)
	var scores []float64
	for _, given := range []*dataset.Set{nil, data} {
		m, p := prepared(t, float, options(t, "int4-weights", given))
		if got := sqnr(t, float, m, data); got < 100 {
			t.Errorf("the prepared model is at %.1f dB", got)
		}
		summary, err := convert.Apply(t.Context(), m, p, nil, convert.Options{})
		check(t, err)
		if want := (tokens + 2*depth*width) * width; summary.BlockWeights != want || summary.BlockBits != 5.125*float64(want) {
			t.Errorf("%d weights in %v bits; want %d, with the table counted once", summary.BlockWeights, summary.BlockBits, want)
		}
		scores = append(scores, sqnr(t, float, m, data))
	}
	if scores[0] < 10 || scores[1] < scores[0]+1 {
		t.Errorf("without and with data: %.1f dB", scores)
	}
}

func TestJobsChangeNoByte(t *testing.T) {
	float, data := residualModel(2)
	var files [2][]byte
	for i := range files {
		opts := options(t, "int4-weights", data)
		opts.Jobs, opts.Recipe.BitsPerWeight = 1+2*i, 6
		m, _ := prepared(t, float, opts)
		var err error
		files[i], err = onnxio.Encode(m)
		check(t, err)
	}
	if !bytes.Equal(files[0], files[1]) {
		t.Error("the prepared models differ")
	}
}

func TestTheBudgetGoesToTheSensitiveLayers(t *testing.T) {
	for loud, want := range map[int][]string{1: {"MatMul_2", "MatMul_3"}, 5: {"MatMul_10", "MatMul_11"}} {
		float, data := residualModel(loud)
		opts := options(t, "int4-weights", data)
		// Each square weight at 8 bits adds 0.229 to the mean. The rules keep the table out of the choice.
		opts.Recipe.Default.Weights.BlockSize, opts.Recipe.Default.Weights.Scales = 32, tensor.Float32
		opts.Recipe.BitsPerWeight = 5.125 + 0.6
		opts.Recipe.Rules = []recipe.Rule{{Op: "Gather", Settings: opts.Recipe.Default}, {Name: "MatMul_14", Settings: opts.Recipe.Default}}
		_, p := prepared(t, float, opts)
		var lifted []string
		for _, l := range p.Layers {
			if l.Weight() != nil && l.Weight().Scheme.Format.Type == tensor.Uint8 {
				lifted = append(lifted, l.Name)
			}
		}
		if !slices.Equal(lifted, want) {
			t.Errorf("lifted %v, want %v", lifted, want)
		}
	}
}

func TestWhatCannotBeDoneIsExplained(t *testing.T) {
	float, data := residualModel(0)
	for want, change := range map[string]func(*prepare.Options){
		"gptq rounding needs --data":   func(o *prepare.Options) { o.Recipe.Default.Rounding = plan.GPTQ },
		"bits per weight needs --data": func(o *prepare.Options) { o.Recipe.BitsPerWeight = 6 },
		"needs weights in blocks": func(o *prepare.Options) {
			o.Data, o.Recipe.BitsPerWeight, o.Recipe.Default.Rounding = data, 6, plan.Search
		},
		"block-512": func(o *prepare.Options) { o.Recipe.Default.Weights.BlockSize = 512 },
	} {
		opts := options(t, "int4-weights", nil)
		change(&opts)
		m := float.Clone()
		check(t, prepare.Rewrite(t.Context(), m, opts))
		if _, err := prepare.Plan(t.Context(), m, opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	opts := options(t, "int4-weights", data)
	opts.Recipe.BitsPerWeight = 4
	m, p := prepared(t, float, opts)
	if len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0], "over the budget") {
		t.Errorf("a budget below the least gives the warnings %q", p.Warnings)
	}
	// Graph optimisers drop the initializers that nothing reads.
	m.Graph.Prune()
	if _, err := convert.Apply(t.Context(), m, p, nil, convert.Options{}); err == nil || !strings.Contains(err.Error(), "prepare the model again") {
		t.Errorf("without the rounded weights: got %v", err)
	}
}

func TestAMemoStandsInForTheData(t *testing.T) {
	float, data := residualModel(0)
	opts := options(t, "dynamic", data)
	opts.Recipe.Default.Rounding, opts.Memo = plan.GPTQ, prepare.Memo{}
	first, _ := prepared(t, float, opts)
	opts.Data = data.Spread(1)
	second, _ := prepared(t, float, opts)
	same := func(a, b *ir.Value) bool { return bytes.Equal(a.Const.Bytes, b.Const.Bytes) }
	if len(opts.Memo) != 2*depth+1 || !slices.EqualFunc(first.Graph.Initializers(), second.Graph.Initializers(), same) {
		t.Errorf("the memo has %d weights, and the second run did not take them", len(opts.Memo))
	}
}
