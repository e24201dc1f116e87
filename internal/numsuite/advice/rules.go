package advice

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/prepare"
	"qtool/internal/quant"
	"qtool/internal/recipe"
)

// Remedy is a recipe's settings for one layer.
type Remedy string

const widestObserver = "minmax"

// The remedies. All but the last keep the layer on integers.
const (
	WidenRanges  Remedy = "observer: " + widestObserver
	FinerWeights Remedy = "weights: {bits: 8, granularity: channel}"
	WiderBlocks  Remedy = "weights: {bits: 8}"
	KeepFloat    Remedy = "float: true"
)

// Suspect is a layer with the remedy that the chief cause of its error calls for.
type Suspect struct {
	*match.Layer
	Remedy Remedy
	// OwnSQNR is that of its own error, and Rounded says that most of it comes from rounding activations.
	OwnSQNR float64
	Rounded bool
}

// MostNamed is the most suspects that are remedied one by one, and more than which make a remedy general.
const MostNamed = 6

// lengths are the numbers of suspects that are remedied in one trial after another. Each trial costs a build.
var lengths = []int{1, 3, MostNamed}

// treatment is a set of remedies.
type treatment struct {
	// general apply to every layer.
	general []Remedy
	named   map[*match.Layer]Remedy
}

// proposals lists the rules that are worth adding to base. The first list is empty, and each includes the one before.
func (c *Case) proposals(base *recipe.Recipe) [][]string {
	t := treatment{general: c.generalRemedies(), named: map[*match.Layer]Remedy{}}
	lists := [][]string{{}}
	propose := func() {
		if rules := c.rules(t, base); !c.floatsMost(t) && !slices.Equal(rules, lists[len(lists)-1]) {
			lists = append(lists, rules)
		}
	}
	c.floatFlaggedOutputs(t)
	propose()
	worst := slices.DeleteFunc(slices.Clone(c.Suspects), func(s Suspect) bool { return slices.Contains(t.general, s.Remedy) })
	worst = worst[:min(len(worst), MostNamed)]
	for i, s := range worst {
		if t.named[s.Layer] != KeepFloat {
			t.named[s.Layer] = s.Remedy
		}
		if s.Rounded {
			c.floatReaders(t, s.Layer)
		}
		if slices.Contains(lengths, i+1) || i+1 == len(worst) {
			propose()
		}
	}
	return lists
}

func (c *Case) generalRemedies() (general []Remedy) {
	for _, remedy := range []Remedy{WidenRanges, FinerWeights} {
		needy := 0
		for _, s := range c.Suspects {
			if s.Remedy == remedy && s.OwnSQNR < metrics.GoodSQNR {
				needy++
			}
		}
		if needy > MostNamed {
			general = append(general, remedy)
		}
	}
	return general
}

// floatsMost reports whether a treatment would take over half of the products out of integers, which is no remedy.
func (c *Case) floatsMost(t treatment) bool {
	var products, floated int
	for _, l := range c.Matched.Layers {
		if !match.IsProduct(l.Root) {
			continue
		}
		products++
		if t.named[l] == KeepFloat {
			floated++
		}
	}
	return 2*floated > products
}

// floatFlaggedOutputs leaves in float each layer that quantizes an output whose parts differ in scale.
func (c *Case) floatFlaggedOutputs(t treatment) {
	for _, l := range c.Matched.Layers {
		flagged := func(o metrics.Output) bool { return o.Name == l.Out.Ref.Name && len(o.Flags) > 0 }
		if l.Out.Own != nil && slices.ContainsFunc(c.Result.Outputs, flagged) {
			t.named[l] = KeepFloat
		}
	}
}

// floatReaders leaves in float the layers that would have l's result quantized all the same.
func (c *Case) floatReaders(t treatment, l *match.Layer) {
	for _, reader := range c.Matched.Layers {
		quantized := reader.Out.Own != nil || match.IsProduct(reader.CandRoot)
		if l.Out.Own == nil || !quantized || !slices.Contains(reader.Inputs, l.Out) {
			continue
		}
		t.named[reader] = KeepFloat
		if reader.Inherits {
			c.floatReaders(t, reader)
		}
	}
}

func (c *Case) rules(t treatment, base *recipe.Recipe) []string {
	var rules []string
	for _, remedy := range t.general {
		rules = append(rules, fmt.Sprintf(`{pattern: "*", %s}`, remedy))
	}
	rivals := c.rivals(t, base)
	for _, l := range c.Matched.Layers {
		if remedy, treated := t.named[l]; treated {
			rules = c.appendRule(rules, l, remedy)
		}
		if rivals[l] && t.named[l] != KeepFloat {
			rules = c.appendRule(rules, l, WidenRanges)
		}
	}
	return slices.Compact(rules)
}

func (c *Case) appendRule(rules []string, l *match.Layer, remedy Remedy) []string {
	name := l.Root.Root().Name
	if !c.canName(name) {
		return rules
	}
	// Go's quoting is a subset of YAML's.
	return append(rules, fmt.Sprintf("{name: %s, %s}", strconv.Quote(name), remedy))
}

// rivals returns the layers whose own rules in base could keep the ranges that a treatment is to widen. One range
// serves the writer of a tensor, all its readers, and whatever shares their encoding.
func (c *Case) rivals(t treatment, base *recipe.Recipe) map[*match.Layer]bool {
	general, trial := slices.Contains(t.general, WidenRanges), *base
	if general {
		trial.Rules = append(slices.Clip(base.Rules), recipe.Rule{Pattern: "*", Settings: recipe.Settings{Observer: widestObserver}})
	}
	widened := map[quant.Params]bool{}
	for l, remedy := range t.named {
		for _, params := range rangesOf(l) {
			widened[params] = widened[params] || remedy == WidenRanges
		}
	}
	rivals, selector := map[*match.Layer]bool{}, trial.Selector()
	for _, l := range c.Matched.Layers {
		if slices.ContainsFunc(rangesOf(l), func(params quant.Params) bool { return general || widened[params] }) {
			choice := selector.Choose(l.Root, l.Nodes()...)
			rivals[l] = choice.Precedence > 0 && choice.Observer != widestObserver
		}
	}
	return rivals
}

// rangesOf returns the parameters of the static quantizers on a layer's inputs, inside it and on its result.
func rangesOf(l *match.Layer) (ranges []quant.Params) {
	quantizers := append(slices.Clip(l.Inner), l.Out.Own)
	for _, in := range l.Inputs {
		quantizers = append(quantizers, in.Own)
	}
	for _, q := range quantizers {
		if q != nil && q.Plain {
			ranges = append(ranges, q.Params())
		}
	}
	return ranges
}

// canName reports whether quantize would accept a rule with this name for the user's model.
func (c *Case) canName(name string) bool {
	return prepare.CheckSelectors(c.Reference, &recipe.Recipe{Rules: []recipe.Rule{{Name: name}}}) == nil
}

// parse reads rules from the very text that the user will paste.
func parse(rules []string) (parsed []recipe.Rule, err error) {
	err = yaml.Unmarshal([]byte("["+strings.Join(rules, ", ")+"]"), &parsed)
	return parsed, err
}
