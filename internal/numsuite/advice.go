package numsuite

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"qtool/internal/dataset"
	"qtool/internal/ir"
)

// Advice is a change of recipe, with what it was measured to gain.
type Advice struct {
	// Output is the worst output, which has an SQNR of Before now and is expected to reach After.
	Output string  `json:"output"`
	Before float64 `json:"sqnr_db"`
	After  float64 `json:"predicted_sqnr_db"`
	// Samples is the number of samples on which the change was tried.
	Samples int `json:"samples"`
	// Rules are entries for a recipe's list of rules, each one line of YAML.
	Rules []string `json:"rules"`
}

// A remedy is a recipe's settings for one layer.
type remedy string

const (
	widenRanges  remedy = "observer: minmax"
	finerWeights remedy = "weights: {bits: 8, granularity: channel}"
	widerBlocks  remedy = "weights: {bits: 8}"
	keepFloat    remedy = "float: true"
)

const (
	// worthwhile is the least gain in decibels for which a longer list of rules is proposed.
	worthwhile = 1.0
	// mostNamed is the most layers that are remedied one by one, and more than which make a remedy general.
	mostNamed = 6
)

// treatment is a set of remedies.
type treatment struct {
	// general apply to every layer.
	general []remedy
	named   map[*layer]remedy
}

func (t treatment) has(l *layer, r remedy) bool {
	return t.named[l] == r || slices.Contains(t.general, r)
}

func (c *comparison) wantsAdvice() bool {
	// A language model's cache is noisy at 4 bits even when its predictions are good.
	if language := c.report.Language; language != nil && !language.Poor() {
		return false
	}
	outputs := c.report.Outputs
	return c.own != nil && c.opts.AdviseBelow > 0 && (Worst(outputs).Quality() < c.opts.AdviseBelow || countFlags(outputs) > 0)
}

func countFlags(outputs []Output) (n int) {
	for _, o := range outputs {
		n += len(o.Flags)
	}
	return n
}

// checkedSamples are those on which the chosen treatment is measured.
func (c *comparison) checkedSamples() *dataset.Set { return c.data.Spread(64) }

// advise picks a treatment on a few samples, and measures it on many more.
func (c *comparison) advise(ctx context.Context) error {
	advice, err := c.findAdvice(ctx)
	if c.report.Advice = advice; err != nil {
		c.report.Notes = append(c.report.Notes, "remedies could not be tried: "+err.Error())
	} else if advice == nil && c.ailments() != nil {
		c.report.Notes = append(c.report.Notes, "no few rules gain a decibel, as many layers share the error; qtool tune searches further")
	}
	return ctx.Err()
}

func (c *comparison) findAdvice(ctx context.Context) (*Advice, error) {
	worst, checked := Worst(c.report.Outputs), c.checkedSamples()
	judge := NewJudge(c.ref.Model, checked.Spread(4), Options{Jobs: c.opts.Jobs})
	judge.reference.memory = c.reference.memory
	t, treated, err := c.choose(ctx, judge, worst.Name)
	if err != nil || treated == nil {
		return nil, err
	}
	before := c.report
	if judge.data = checked; checked.Len() < c.data.Len() {
		if before, err = judge.Score(ctx, c.cand.Model); err != nil {
			return nil, err
		}
	}
	after, err := judge.Score(ctx, treated)
	if err != nil || !improves(before, after, worst.Name) {
		return nil, err
	}
	predicted := predict(worst.Quality(), qualityOf(before, worst.Name), qualityOf(after, worst.Name))
	return &Advice{worst.Name, worst.Quality(), predicted, checked.Len(), c.rules(t)}, nil
}

// choose tries ever larger treatments, and returns the smallest that does nearly all the good, with its model.
func (c *comparison) choose(ctx context.Context, judge *Judge, output string) (chosen treatment, model *ir.Model, err error) {
	var best *Report
	for _, t := range c.treatments() {
		treated, err := c.treat(t)
		if err != nil {
			return chosen, nil, err
		}
		r, err := judge.Score(ctx, treated)
		if err != nil {
			return chosen, nil, err
		}
		if best == nil || improves(best, r, output) {
			best, chosen, model = r, t, treated
		}
		if qualityOf(best, output) >= c.opts.AdviseBelow && countFlags(best.Outputs) == 0 {
			break
		}
	}
	return chosen, model, nil
}

func improves(before, after *Report, output string) bool {
	gain := qualityOf(after, output) - qualityOf(before, output)
	return gain >= worthwhile || gain > -worthwhile && countFlags(after.Outputs) < countFlags(before.Outputs)
}

func qualityOf(r *Report, output string) float64 {
	if i := slices.IndexFunc(r.Outputs, func(o Output) bool { return o.Name == output }); i >= 0 {
		return r.Outputs[i].Quality()
	}
	return -ExactSQNR
}

// predict carries an SQNR from some samples over to all. How those samples differed from the rest before
// counts only as far as the error that is left is the same error.
func predict(whole, before, after float64) float64 {
	return min(after+(whole-before)*min(NoiseShare(after-before), 1), ExactSQNR)
}

// ailment is a layer with the remedy that its chief cause calls for.
type ailment struct {
	*layer
	entry  *Layer
	remedy remedy
}

// ailments lists the layers that a remedy could help, the worst first.
func (c *comparison) ailments() []ailment {
	var list []ailment
	for i, l := range c.chosen {
		if entry := &c.report.Layers[i]; entry.Cause != nil && *entry.Cause != Other {
			list = append(list, ailment{l, entry, remedyFor(entry)})
		}
	}
	slices.SortStableFunc(list, func(a, b ailment) int { return cmp.Compare(a.entry.OwnSQNR(), b.entry.OwnSQNR()) })
	return list
}

// treatments lists what is worth trying. Each includes the one before.
func (c *comparison) treatments() []treatment {
	worst, t := c.ailments(), treatment{named: map[*layer]remedy{}}
	for _, r := range []remedy{widenRanges, finerWeights} {
		if needy := slices.DeleteFunc(slices.Clone(worst), func(a ailment) bool { return a.remedy != r || a.entry.OwnSQNR() >= GoodSQNR }); len(needy) > mostNamed {
			t.general = append(t.general, r)
		}
	}
	var list []treatment
	propose := func() {
		if len(t.general)+len(t.named) > 0 && !c.floatsMost(t) && (list == nil || !maps.Equal(list[len(list)-1].named, t.named)) {
			list = append(list, treatment{t.general, maps.Clone(t.named)})
		}
	}
	c.floatFlaggedOutputs(t)
	propose()
	worst = slices.DeleteFunc(worst, func(a ailment) bool { return t.has(a.layer, a.remedy) })
	worst = worst[:min(len(worst), mostNamed)]
	for i, a := range worst {
		if t.named[a.layer] != keepFloat {
			t.named[a.layer] = a.remedy
		}
		if *a.entry.Cause == Rounding {
			c.floatReaders(t, a.layer)
		}
		// Trying costs time, so lists are tried at a few lengths, and just before the first remedy that costs speed.
		if i == 0 || i == 2 || i+1 == len(worst) || a.remedy != keepFloat && worst[i+1].remedy == keepFloat {
			propose()
		}
	}
	return list
}

// floatsMost reports whether a treatment would take over half of the products out of integers, which is no remedy.
func (c *comparison) floatsMost(t treatment) bool {
	var products, floated int
	for _, l := range c.layers {
		if isProduct(l.root) {
			if products++; t.named[l] == keepFloat {
				floated++
			}
		}
	}
	return 2*floated > products
}

func remedyFor(l *Layer) remedy {
	w := l.Weight
	switch {
	case *l.Cause == Clipping:
		return widenRanges
	case *l.Cause != Weights || w == nil || w.Granularity == "" || l.Op == "Gather":
		return keepFloat
	case w.Granularity == "block" && w.Type.Bits() < 8:
		return widerBlocks
	case w.Granularity == "tensor" || w.Type.Bits() < 8:
		return finerWeights
	}
	return keepFloat
}

// floatFlaggedOutputs leaves in float each layer that quantizes an output whose parts differ in scale.
func (c *comparison) floatFlaggedOutputs(t treatment) {
	for _, l := range c.chosen {
		flagged := func(o Output) bool { return o.Name == l.out.ref.Name && len(o.Flags) > 0 }
		if l.out.own != nil && slices.ContainsFunc(c.report.Outputs, flagged) {
			t.named[l] = keepFloat
		}
	}
}

// floatReaders leaves in float the layers that would have l's result quantized all the same.
func (c *comparison) floatReaders(t treatment, l *layer) {
	for _, reader := range c.layers {
		if l.out.own != nil && slices.Contains(reader.inputs, l.out) && reader.isQuantized() {
			if t.named[reader] = keepFloat; reader.inherits {
				c.floatReaders(t, reader)
			}
		}
	}
}

func (l *layer) isQuantized() bool { return l.out.own != nil || isProduct(l.candRoot) }

func (c *comparison) rules(t treatment) []string {
	var rules []string
	for _, r := range t.general {
		rules = append(rules, fmt.Sprintf(`{pattern: "*", %s}`, r))
	}
	for _, l := range c.layers {
		if r, ok := t.named[l]; ok {
			// Go's quoting is a subset of YAML's.
			rules = append(rules, fmt.Sprintf("{name: %s, %s}", strconv.Quote(l.root.Root().Name), r))
		}
	}
	return slices.Compact(rules)
}
