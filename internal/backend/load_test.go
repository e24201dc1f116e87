package backend

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func saved(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestShippedFilesLoad(t *testing.T) {
	for _, kind := range kinds {
		if len(kind.Shipped()) == 0 {
			t.Errorf("no %s is shipped", kind.Noun)
		}
		for _, name := range kind.Shipped() {
			if err := kind.load(name); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestErrorsGiveThePlaceAndTheCause(t *testing.T) {
	const base = "extends: onnxruntime\n"
	for kind, cases := range []map[string][]string{{
		base + "paterns: []":                                         {"file.yaml:2:1", `"patterns"`},
		base + "patterns:\n  - {name: conv, outptu: own}":            {"file.yaml:3:18", `"output"`},
		base + "patterns:\n  - {name: conv, output: shard}":          {"file.yaml:3:26", `"shared"`},
		base + "patterns:\n  - {name: conv, types: [u8s9]}":          {"file.yaml:3:5", `"u8s8"`},
		base + "patterns:\n  - {name: add, output: fixed}":           {"fixed needs a positive scale"},
		base + "types:\n  - {name: u8s8, weight: {max: 200}}":        {"not a usable range of int8"},
		base + "types:\n  - {name: u8s8, weight: {pair_sum: a lot}}": {"file.yaml:3:37", "integer"},
		"format: 3":          {"reads backend format 2"},
		"extends: file.yaml": {"extends itself"},
		"name: bare":         {"no patterns"},
	}, {
		"default: {observer: minmx}":            {"file.yaml:1:21", `"minmax"`},
		"default: {percentile: 40}":             {"above 50"},
		"rules:\n  - {op: Conv, name: first}":   {"file.yaml:2:5", "exactly one"},
		"rules:\n  - {float: true}":             {"exactly one"},
		"default: {}\ndefault: {mode: dynamic}": {"twice"},
		"default:\n\tmode: dynamic":             {"line 2", "a tab"},
		"extends: int9":                         {`"int8"`},
	}} {
		for content, wants := range cases {
			err := kinds[kind].load(saved(t, content))
			for _, want := range wants {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%q: got %v, want an error with %s", content, err, want)
				}
			}
		}
	}
}

func TestExtendingMergesItemsByName(t *testing.T) {
	base := must(Load("onnxruntime"))
	b := must(Load(saved(t, `
extends: onnxruntime
formats: [qoperator]
types: [{name: u8s8, weight: {max: 63}}]
patterns:
  - {name: embedding, disabled: true}
  - {name: erf, match: Erf}
`)))
	if w := b.Types[0].Weight; *w.Min != -127 || *w.Max != 63 || len(b.Types) != len(base.Types) {
		t.Errorf("weights are %d to %d in %d types, want -127 to 63 in %d", *w.Min, *w.Max, len(b.Types), len(base.Types))
	}
	isEmbedding := func(p Pattern) bool { return p.Name == "embedding" }
	if len(b.Patterns) != len(base.Patterns) || slices.ContainsFunc(b.Patterns, isEmbedding) || b.Patterns[len(b.Patterns)-1].Name != "erf" {
		t.Error("want embedding removed and erf added")
	}
	if b.Name != "custom" || b.Description != "" || len(b.Formats) != 1 {
		t.Errorf("got the name %q, the description %q and the formats %v", b.Name, b.Description, b.Formats)
	}
}
