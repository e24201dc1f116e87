package recipe

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/text"
)

// Glob compiles a name pattern in which * matches any text, slashes included, and ? any one character.
func Glob(pattern string) *regexp.Regexp {
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?"))
	return regexp.MustCompile("(?s)^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(quoted) + "$")
}

// Selector finds the settings that a recipe gives each layer.
type Selector struct {
	recipe *Recipe
	globs  map[string]*regexp.Regexp
	// broad holds the op rules and then the pattern rules; named holds the others by name.
	broad []*Rule
	named map[string][]*Rule
}

// Selector indexes the recipe's rules.
func (r *Recipe) Selector() *Selector {
	s := &Selector{recipe: r, globs: map[string]*regexp.Regexp{}, named: map[string][]*Rule{}}
	for i := range r.Rules {
		rule := &r.Rules[i]
		if rule.Name != "" {
			s.named[rule.Name] = append(s.named[rule.Name], rule)
			continue
		}
		s.broad, s.globs[rule.Pattern] = append(s.broad, rule), Glob(rule.Pattern)
	}
	slices.SortStableFunc(s.broad, func(a, b *Rule) int { return a.precedence() - b.precedence() })
	return s
}

func (r *Rule) precedence() int {
	switch {
	case r.Name != "":
		return 3
	case r.Pattern != "":
		return 2
	}
	return 1
}

// Choice is a layer's settings once every rule is applied.
type Choice struct {
	Settings
	// Precedence is that of the strongest rule that chose how activations get their range, or 0.
	Precedence int
	// Insisted is set when a rule asks for this layer to be quantized, by giving a mode or float: false.
	Insisted bool
	// Pinned is set when a rule says how the layer computes or gets its ranges, and Reason when that rule is one that qtool made.
	Pinned bool
	Reason string
}

// Choose returns the settings of a layer. A name or pattern picks the layer when it picks any of its nodes.
func (s *Selector) Choose(root *ir.Node, nodes ...*ir.Node) Choice {
	var names []string
	for _, n := range append([]*ir.Node{root}, nodes...) {
		for _, source := range n.Sources {
			names = append(names, source.Name)
		}
	}
	rules := slices.DeleteFunc(slices.Clone(s.broad), func(r *Rule) bool {
		if r.Op != "" {
			return r.Op != root.Op && r.Op != root.FullOp() && r.Op != root.Root().Op
		}
		return !slices.ContainsFunc(names, s.globs[r.Pattern].MatchString)
	})
	// The root's own rules come last, so that they win.
	for _, name := range slices.Backward(names) {
		rules = append(rules, s.named[name]...)
	}
	choice := Choice{Settings: s.recipe.Default}
	for _, r := range rules {
		choice.Settings = choice.With(r.Settings)
		choice.Insisted = choice.Insisted || r.Mode != "" || r.Float != nil && !*r.Float
		if r.pins() || r.Observer != "" || r.Percentile != 0 {
			choice.Pinned, choice.Reason = true, r.Reason
		}
		if r.Observer != "" || r.Percentile != 0 || r.Activations != (IntegerChoice{}) {
			choice.Precedence = r.precedence()
		}
	}
	return choice
}

// With returns s with every choice that over makes.
func (s Settings) With(over Settings) Settings {
	s.Activations.yieldTo(over.Activations)
	s.Weights.yieldTo(over.Weights.IntegerChoice)
	if (over.Weights.Bits != 0 || over.Weights.Type.IsInteger()) && s.Weights.Scales.IsMinifloat() {
		s.Weights.Scales = 0
	}
	if over.Percentile != 0 {
		s.Observer = "percentile"
	}
	overlay(reflect.ValueOf(&s).Elem(), reflect.ValueOf(over))
	return s
}

// yieldTo forgets the type when over picks one, because type and bits are two ways of making one choice.
func (c *IntegerChoice) yieldTo(over IntegerChoice) {
	if over.Type != 0 || over.Bits != 0 {
		c.Type, c.Bits = 0, 0
	}
}

func overlay(dst, src reflect.Value) {
	for i := range src.NumField() {
		switch f := src.Field(i); {
		case f.Kind() == reflect.Struct:
			overlay(dst.Field(i), f)
		case !f.IsZero():
			dst.Field(i).Set(f)
		}
	}
}

// Kept reports whether n lies in a function or scope that the recipe keeps whole and float.
func (s *Selector) Kept(n *ir.Node) bool {
	return slices.ContainsFunc(s.recipe.Keep, func(scope string) bool { return inScope(n.Root(), scope) })
}

func inScope(n ir.Source, scope string) bool {
	return n.Op == scope || strings.HasPrefix(strings.Trim(n.Name, "/")+"/", strings.Trim(scope, "/")+"/")
}

// Check fails on a selector that picks none of the user's nodes.
func (s *Selector) Check(nodes []ir.Source) error {
	var names, ops []string
	for _, n := range nodes {
		names, ops = append(names, n.Name), append(ops, n.Op)
	}
	for _, r := range s.recipe.Rules {
		switch {
		case r.Op != "" && !slices.Contains(ops, strings.TrimPrefix(r.Op, ir.MicrosoftDomain+".")):
			return r.Place.Errorf("the model has no operator %q%s", r.Op, text.Suggest(r.Op, ops))
		case r.Pattern != "" && !slices.ContainsFunc(names, s.globs[r.Pattern].MatchString):
			return r.Place.Errorf("no node's name matches %q%s", r.Pattern, text.Suggest(r.Pattern, names))
		case r.Name != "" && !slices.Contains(names, r.Name):
			return r.Place.Errorf("no node is named %q%s", r.Name, text.Suggest(r.Name, names))
		}
	}
	for _, scope := range s.recipe.Keep {
		if !slices.ContainsFunc(nodes, func(n ir.Source) bool { return inScope(n, scope) }) {
			return fmt.Errorf("keep: the model has no function or scope %q%s", scope, text.Suggest(scope, append(names, ops...)))
		}
	}
	return nil
}
