package generate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/tensor"
)

const plain = `{"decoder_start_token_id": 0, "eos_token_id": 1}`

// generated returns the text for one prompt, with its opening.
func generated(t *testing.T, g *Generator, prompt ...int64) []int64 {
	t.Helper()
	compiled, err := g.compile(t.Context(), nil, 1)
	must(t, err)
	feed, err := promptsFor(g, prompt).Read(0)
	must(t, err)
	s := compiled.newSession()
	must(t, decode(t.Context(), "prompt", feed, func() {}, s))
	return append(s.last.tokens, int64(slices.Index(s.scores, slices.Max(s.scores))))
}

func TestEveryLayoutGeneratesTheSameText(t *testing.T) {
	for _, roles := range [][]export.Role{{export.MergedDecoder}, {export.Decoder, export.DecoderWithPast}, {export.Decoder}} {
		if got := generated(t, open(t, toy{encodes: true}.folder(t, plain, roles...)), 1, 1, -1); !slices.Equal(got, []int64{0, 3, 6, 1}) {
			t.Errorf("%v after an encoder: %v", roles, got)
		}
	}
	for _, roles := range [][]export.Role{{export.Lone}, {export.MergedDecoder}, {export.Decoder, export.DecoderWithPast}} {
		if got := generated(t, open(t, toy{}.folder(t, plain, roles...)), -1, 2); !slices.Equal(got, []int64{2, 3, 6, 1}) {
			t.Errorf("%v alone: %v", roles, got)
		}
	}
}

func TestTheConfigSteersTheText(t *testing.T) {
	const speech = `"lang_to_id": {"<|en|>": 5, "<|de|>": 7}, "task_to_id": {"transcribe": 8, "translate": 9}, "no_timestamps_token_id": 10, "max_new_tokens": 1`
	for keys, want := range map[string][]int64{
		`"eos_token_id": [9, 6]`:                                     {0, 3, 6},
		`"decoder_start_token_id": null, "bos_token_id": 3`:          {3, 6, 1},
		`"max_length": 3`:                                            {0, 3, 6},
		`"max_length": 3, "max_new_tokens": 1`:                       {0, 3},
		`"max_length": 3, "forced_eos_token_id": 1`:                  {0, 3, 1},
		`"forced_bos_token_id": 9`:                                   {0, 9, 1},
		`"forced_decoder_ids": [[1, 4], [2, 5]]`:                     {0, 4, 5, 1},
		`"suppress_tokens": [6, 99], "max_length": 4`:                {0, 3, 7, 2},
		`"begin_suppress_tokens": [3, 8], "max_length": 3`:           {0, 4, 7},
		`"min_length": 4, "max_length": 4`:                           {0, 3, 6, 2},
		`"min_new_tokens": 3, "max_length": 4`:                       {0, 3, 6, 2},
		`"bad_words_ids": [[3, 6], [9, 3]], "max_length": 3`:         {0, 3, 7},
		`"forced_decoder_ids": [[1, 8]], "no_repeat_ngram_size": 1`:  {0, 8, 1},
		`"forced_decoder_ids": [[1, null], [2, 8]], ` + speech:       {0, 5, 8, 10, 4},
		`"language": "de", "task": "translate", ` + speech:           {0, 7, 9, 10, 7},
		`"language": "<|de|>", "return_timestamps": true, ` + speech: {0, 7, 8, 7},
		`"forced_decoder_ids": [[1, 7], [2, 9], [3, 10]], ` + speech: {0, 7, 9, 10, 7},
	} {
		config := strings.TrimSuffix(plain, "}") + ", " + keys + "}"
		if got := generated(t, open(t, toy{encodes: true}.folder(t, config, export.MergedDecoder)), 2); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", keys, got, want)
		}
	}
}

func TestRepeatsArePenalized(t *testing.T) {
	d := &decoding{config: &config{RepetitionPenalty: 2}, tokens: []int64{0, 2, 2}}
	scores := []float32{-1, 3, 4}
	if d.constrain(scores); !slices.Equal(scores, []float32{-2, 3, 2}) {
		t.Error(scores)
	}
}

func TestTextsEndWhereTheModelDoes(t *testing.T) {
	f := toy{}.folder(t, "", export.Lone)
	if got := generated(t, open(t, f), 2); len(got) != 1+mostContinued {
		t.Errorf("without a config: %v", got)
	}
	f.Config = filepath.Join(f.Root, "config.json")
	must(t, os.WriteFile(f.Config, []byte(`{"decoder": {"n_positions": 4}}`), 0o600))
	if got := generated(t, open(t, f), 2); len(got) != 4 {
		t.Errorf("with 4 positions: %v", got)
	}
}

func describe(t *testing.T, set *dataset.Set) (feeds []string) {
	t.Helper()
	for i := range set.Len() {
		feed, err := set.Read(i)
		must(t, err)
		var values []any
		for _, v := range feed {
			values = append(values, tensor.Cast(v, tensor.Int64).Int64s())
		}
		feeds = append(feeds, fmt.Sprint(values...))
	}
	return feeds
}

func TestEachDecoderGetsTheStepsThatItTakes(t *testing.T) {
	for y, want := range map[toy]map[export.Role][]string{
		{encodes: true}: {
			export.Encoder:         {"[2 -1] [1 0]"},
			export.Decoder:         {"[0 3 6] [1 0] [2 0]", "[0] [1 0] [2 0]"},
			export.DecoderWithPast: {"[3] [1 0] [0] [2 0]", "[6] [1 0] [0 3] [2 0]"},
			export.MergedDecoder: {
				"[0 3 6] [1 0] [2 0] [] [] [0]", "[0] [1 0] [2 0] [] [] [0]", "[3] [1 0] [2 0] [0] [2 0] [1]", "[6] [1 0] [2 0] [0 3] [2 0] [1]",
			},
		},
		{}: {export.Lone: {"[2 3 6] [1 1 1] [0 1 2] []", "[2] [1] [0] []", "[3] [1 1] [1] [2]", "[6] [1 1 1] [2] [2 3]"}},
	} {
		roles := []export.Role{export.Lone}
		if y.encodes {
			roles = []export.Role{export.Decoder, export.DecoderWithPast, export.MergedDecoder}
		}
		g := open(t, y.folder(t, plain, roles...))
		sets, err := g.Feeds(t.Context(), promptsFor(g, []int64{2, -1}), Options{})
		must(t, err)
		got := map[export.Role][]string{}
		for m, set := range sets {
			got[m.Role] = describe(t, set)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestFeedsAreBoundedAndTheSameForAnyJobs(t *testing.T) {
	f := toy{encodes: true}.folder(t, `{"decoder_start_token_id": 0, "max_new_tokens": 11}`, export.MergedDecoder)
	g := open(t, f)
	var texts [][]int64
	for i := range 3 * mostTexts {
		texts = append(texts, []int64{int64(i)})
	}
	var results [][]string
	for _, jobs := range []int{1, 3} {
		sets, err := g.Feeds(t.Context(), promptsFor(g, texts...), Options{Jobs: jobs})
		must(t, err)
		set := sets[f.Models[1]]
		results = append(results, describe(t, set))
		first := slices.DeleteFunc(describe(t, set.Spread(3).Typical(2)), func(feed string) bool { return strings.HasSuffix(feed, "[1]") })
		if set.Len() != mostTexts*(2+keptSteps) || set.Typical(2).Len() != 11 || len(first) != 1 {
			t.Errorf("%d feeds, of which %d are typical, and %d of those first steps", set.Len(), set.Typical(2).Len(), len(first))
		}
	}
	if diff := cmp.Diff(results[0], results[1]); diff != "" {
		t.Error(diff)
	}
}

func TestTheJudgeCountsTokensAndTexts(t *testing.T) {
	config := `{"decoder_start_token_id": 0, "eos_token_id": 1, "suppress_tokens": [10]}`
	reference := open(t, toy{encodes: true}.folder(t, config, export.MergedDecoder))
	// These give 3 6 1, 6 1 and 1.
	prompts := promptsFor(reference, []int64{2}, []int64{5}, []int64{0})
	judge := func(y toy) *metrics.Language {
		l, err := reference.Judge(t.Context(), open(t, y.folder(t, config, export.Decoder, export.DecoderWithPast)), prompts, Options{})
		must(t, err)
		return l
	}
	if l := judge(toy{encodes: true}); l.Tokens != 6 || l.Divergence > 1e-6 || l.Generated.Identical.Percent != 100 || l.Verdict().Grade != metrics.Good {
		t.Errorf("a twin: %+v, %v", l, l.Verdict())
	}
	l := judge(toy{encodes: true, flawAt: 3})
	if got := fmt.Sprintf("%.1f %.1f %.2f", l.Agreement.Percent, l.Generated.Identical.Percent, l.Divergence); got != "83.3 66.7 0.99" {
		t.Errorf("a flaw in one token of six: %s", got)
	}
	if _, err := reference.Judge(t.Context(), open(t, toy{}.folder(t, config, export.Lone)), prompts, Options{}); err == nil {
		t.Error("a model with other inputs was judged")
	}
}

func TestFoldersThatDoNotGenerate(t *testing.T) {
	if g, err := Open(writeFolder(t, "", map[export.Role]*ir.Model{export.Lone: toy{}.encoder()})); g != nil || err != nil {
		t.Errorf("an encoder alone: %v, %v", g, err)
	}
	odd := toy{}.decoder(export.Lone)
	odd.Graph.SetInputs(append(odd.Graph.Inputs(), irtest.New(17).Input("past_state", tensor.Float32, -1, 4))...)
	for want, f := range map[string]*export.Folder{
		"decoder_start_token_id":  toy{encodes: true}.folder(t, "{}", export.MergedDecoder),
		"the folder has none":     writeFolder(t, plain, map[export.Role]*ir.Model{export.Decoder: toy{encodes: true}.decoder(export.Decoder)}),
		"no output of model.onnx": writeFolder(t, plain, map[export.Role]*ir.Model{export.Lone: odd}),
	} {
		if _, err := Open(f); !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Open(toy{}.folder(t, `{"eos_token_id": "end"}`, export.Lone)); err == nil || !strings.Contains(err.Error(), "eos_token_id") {
		t.Errorf("a token that is no number: %v", err)
	}
}
