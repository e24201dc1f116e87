package tune

import (
	"cmp"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/convert"
)

// Variant is a recipe with a short name.
type Variant struct {
	Name   string
	Recipe *backend.Recipe
}

// Vary returns base with other default settings.
func Vary(base *backend.Recipe, name string, s backend.Settings) Variant {
	return Variant{name, withDefault(base, s)}
}

// Observers returns a variant of base for each way of choosing ranges that is worth trying, but for its own.
func Observers(base *backend.Recipe) []Variant {
	var variants []Variant
	for _, name := range []string{"mse", "minmax", "percentile"} {
		if name != cmp.Or(base.Default.Observer, convert.DefaultObserver) {
			variants = append(variants, Vary(base, name, backend.Settings{Observer: name}))
		}
	}
	return variants
}

// with returns a copy of r with more rules.
func with(r *backend.Recipe, rules ...backend.Rule) *backend.Recipe {
	changed := *r
	changed.Rules = slices.Concat(r.Rules, rules)
	return &changed
}

// withDefault returns a copy of r whose defaults give way to s.
func withDefault(r *backend.Recipe, s backend.Settings) *backend.Recipe {
	changed := with(r)
	if changed.Default = r.Default.With(s); changed.Default.Observer != "percentile" {
		changed.Default.Percentile = 0
	}
	return changed
}
