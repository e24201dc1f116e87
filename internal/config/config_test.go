package config

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

type file struct {
	Format      int            `yaml:"format"`
	Extends     string         `yaml:"extends"`
	Description string         `yaml:"description"`
	Bits        int            `yaml:"bits" enum:"4,8" doc:"The width."`
	On          *bool          `yaml:"on"`
	Words       []string       `yaml:"words"`
	Limits      map[int]string `yaml:"limits"`
	Items       []item         `yaml:"items"`
}

type item struct {
	Place Place
	Name  string  `yaml:"name"`
	Count int     `yaml:"count"`
	Share float64 `yaml:"share"`
}

func (item) ShorthandKey() string { return "name" }

var kind = Kind{Noun: "recipe", Format: 2}

// load reads a.yaml, which may extend base.yaml.
func load(t *testing.T, content, base string) (file, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"a.yaml": content, "base.yaml": base} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var f file
	err := kind.Load("a.yaml", &f)
	return f, err
}

func TestShortFormsAndAliases(t *testing.T) {
	got, err := load(t, "on: false\nwords: one\nbits:\nitems:\n- plain\n- &a {name: a, count: 2}\n- {<<: *a, name: b}\n", "")
	want := file{On: new(false), Words: []string{"one"}, Items: []item{
		{Place{"a.yaml", 5, 3}, "plain", 0, 0}, {Place{"a.yaml", 6, 3}, "a", 2, 0}, {Place{"a.yaml", 7, 3}, "b", 2, 0},
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestExtendsMerges(t *testing.T) {
	got, err := load(t,
		"extends: base.yaml\nwords: [c]\nlimits: {2: new}\nitems: [{name: b, count: 5}, {name: c}]",
		"description: base\nbits: 4\nwords: [a, b]\nlimits: {1: old, 2: old}\nitems: [{name: a}, {name: b, count: 1, share: 0.5}]")
	for i := range got.Items {
		got.Items[i].Place = Place{}
	}
	want := file{
		Extends: "base.yaml", Bits: 4, Words: []string{"c"}, Limits: map[int]string{1: "old", 2: "new"},
		Items: []item{{Name: "a"}, {Name: "b", Count: 5, Share: 0.5}, {Name: "c"}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestErrorsGiveThePlaceAndTheCause(t *testing.T) {
	for _, c := range []struct{ content, base, want string }{
		{"", "", "a.yaml is empty"},
		{"bits: 4\n---\nbits: 8", "", "more than one YAML document"},
		{"items:\n\t- a", "", "a tab in place of spaces"},
		{"bits: 4\nbits: 8", "", `a.yaml:2:1: the key "bits" is given twice`},
		{"bitz: 4", "", `a.yaml:1:1: unknown key "bitz"; did you mean "bits"?`},
		{"bits: 5", "", `a.yaml:1:7: "5" is not one of 4, 8`},
		{"bits: [4]", "", "expected a single value"},
		{"limits: 3", "", "expected keys with values"},
		{"limits: {x: y}", "", `type integer, found "x"`},
		{"items: [{count: 1.5}]", "", `type integer, found "1.5"`},
		{"items: [{share: '1'}]", "", `type number, found "1" in quotes`},
		{"words: [a, null]", "", "a.yaml:1:12: this item of the list is empty"},
		{"format: 3", "", `reads recipe format 2, not "3"`},
		{"format: 0", "", `reads recipe format 2, not "0"`},
		{"extends: int9", "", `no recipe or file named "int9"; did you mean "int8"?`},
		{"extends: base.yaml", "extends: a.yaml", "base.yaml:1:10: a.yaml extends itself"},
		{"extends: base.yaml", "\nbits: 5", "base.yaml:2:7: "},
		{"words: &loop [*loop]", "", "expands to more than"},
	} {
		if _, err := load(t, c.content, c.base); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.content, err, c.want)
		}
	}
}

func TestShippedFilesGoByName(t *testing.T) {
	if names := kind.Shipped(); !slices.Contains(names, "int8") || !slices.IsSorted(names) {
		t.Errorf("got %q", names)
	}
}

func TestSchemaDescribesWhatLoadTakes(t *testing.T) {
	schema, err := kind.Schema(file{})
	if err != nil {
		t.Fatal(err)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, schema); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`"bits":{"description":"The width.","enum":[4,8]}`,
		`"on":{"type":"boolean"}`,
		`"items":{"anyOf":[{"items":{"$ref":"#/$defs/item"},"type":"array"},{"$ref":"#/$defs/item"}]}`,
		`"item":{"anyOf":[{"additionalProperties":false,"properties":{"count":{"type":"integer"}`,
	} {
		if !strings.Contains(compact.String(), want) {
			t.Errorf("%s is not in %s", want, &compact)
		}
	}
}
