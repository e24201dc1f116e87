package recipe

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"qtool/internal/config"
	"qtool/internal/ir"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func saved(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

var anywhere = cmpopts.IgnoreTypes(config.Place{})

const layered = `
default: {observer: entropy, weights: {bits: 8}}
rules:
  - {name: /a/exact, observer: minmax}
  - {pattern: "/a/*", percentile: 99.9}
  - {op: Conv, observer: mse, weights: {type: uint8}}
`

func TestRecipeSurvivesEditorsAndSaving(t *testing.T) {
	want := must(Load(saved(t, layered)))
	for _, content := range []string{"\ufeff" + strings.ReplaceAll(layered, "\n", "\r\n\r\n"), string(must(want.YAML()))} {
		if diff := cmp.Diff(want, must(Load(saved(t, content))), anywhere); diff != "" {
			t.Errorf("%q:\n%s", content, diff)
		}
	}
}

func TestNameBeatsPatternBeatsOperator(t *testing.T) {
	selector := must(Load(saved(t, layered))).Selector()
	for _, c := range []struct{ name, op, observer string }{
		{"/a/exact", "Conv", "minmax"}, {"/a/b/c", "Conv", "percentile"}, {"/b", "Conv", "mse"}, {"/b", "Gemm", "entropy"},
	} {
		n := ir.NewNode(c.name, c.op, nil, nil)
		n.Sources = []ir.Source{{Name: c.name, Op: c.op}}
		got := selector.Choose(n)
		if got.Observer != c.observer || (got.Weights.Bits == 0) != (c.op == "Conv") {
			t.Errorf("%s %s: got %+v, want the observer %s", c.op, c.name, got, c.observer)
		}
	}
}

func TestSelectorThatPicksNothingIsAnError(t *testing.T) {
	nodes := []ir.Source{{Name: "/stem/conv", Op: "Conv"}}
	for content, picks := range map[string]bool{
		"rules: [{op: Conv}, {pattern: '*con?'}, {name: /stem/conv}]\nkeep: [stem]": true,
		"rules: [{op: Gemm}]":         false,
		"rules: [{pattern: '/stem'}]": false,
		"rules: [{name: conv}]":       false,
		"keep: [ste]":                 false,
	} {
		if err := must(Load(saved(t, content))).Selector().Check(nodes); (err == nil) != picks {
			t.Errorf("%q: got %v", content, err)
		}
	}
}
