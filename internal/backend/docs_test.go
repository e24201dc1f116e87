package backend

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"testing"

	"qtool/internal/config"
	"qtool/internal/recipe"
)

//go:generate go test -run TestSchemasAreCurrent -rewrite-schemas

var rewriteSchemas = flag.Bool("rewrite-schemas", false, "rewrite the files in docs/schema")

type documented struct {
	config.Kind
	example any
	load    func(string) error
}

var kinds = []documented{
	{Backends, Backend{}, func(path string) error { _, err := Load(path); return err }},
	{recipe.Recipes, recipe.Recipe{}, func(path string) error { _, err := recipe.Load(path); return err }},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (d documented) page() []byte { return must(os.ReadFile("../../docs/" + d.Noun + "s.md")) }

func TestSchemasAreCurrent(t *testing.T) {
	for _, kind := range kinds {
		path, want := "../../docs/schema/"+kind.Noun+".json", must(kind.Schema(kind.example))
		if *rewriteSchemas {
			if err := os.WriteFile(path, want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(must(os.ReadFile(path)), want) {
			t.Errorf("%s is stale; run go generate ./internal/backend", path)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	for _, kind := range kinds {
		var schema struct {
			Definitions map[string]struct{ Properties map[string]any } `json:"$defs"`
		}
		if err := json.Unmarshal(must(kind.Schema(kind.example)), &schema); err != nil || len(schema.Definitions) == 0 {
			t.Fatalf("the %s schema defines nothing: %v", kind.Noun, err)
		}
		for name, definition := range schema.Definitions {
			page := kind.page()
			if name == "Preprocess" {
				page = must(os.ReadFile("../../docs/data.md"))
			}
			for key := range definition.Properties {
				if !bytes.Contains(page, []byte("`"+key+"`")) {
					t.Errorf("the key %s of %s is not in the docs", key, name)
				}
			}
		}
	}
}

func TestExamplesInTheDocsLoad(t *testing.T) {
	for _, kind := range kinds {
		examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(kind.page(), -1)
		if len(examples) == 0 {
			t.Errorf("the page on %ss has no example", kind.Noun)
		}
		for _, example := range examples {
			if err := kind.load(saved(t, string(example[1]))); err != nil {
				t.Error(err)
			}
		}
	}
}
