package numsuite

import (
	"context"
	"fmt"

	"qtool/internal/ir"
	"qtool/internal/numsuite/advice"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
)

// advise adds advice to the report, or a note on why there is none. ref and cand are the models as the user has them.
func (c *comparison) advise(ctx context.Context, ref, cand *ir.Model) error {
	r, suspects := c.report, c.suspects()
	if c.opts.Advice == nil || !c.opts.Advice.Wanted(&r.Result) || suspects == nil {
		return nil
	}
	findings := advice.Case{
		Reference: ref, Candidate: cand, Matched: c.Matcher, Data: c.data, Result: &r.Result, Suspects: suspects, Jobs: c.opts.Jobs,
	}
	var err error
	r.Advice, err = advice.Find(ctx, findings, *c.opts.Advice)
	if err != nil {
		r.Notes = append(r.Notes, "not every remedy could be tried: "+err.Error())
	} else if r.Advice == nil {
		r.Notes = append(r.Notes, "no few rules gain a decibel"+spreadClause(r)+"; qtool tune searches further")
	}
	return ctx.Err()
}

// spreadClause is empty unless the layers that rules were tried on cause under half of the outputs' error.
func spreadClause(r *Report) string {
	worst := r.WorstLayers()
	if len(worst) <= advice.MostNamed || worst[0].OutputShare == nil {
		return ""
	}
	var rest float64
	for _, l := range worst[advice.MostNamed:] {
		rest += *l.OutputShare
	}
	if rest < 0.5 {
		return ""
	}
	return fmt.Sprintf(", as many layers share the error: %.0f%% of it comes from outside the worst %d", 100*rest, advice.MostNamed)
}

// suspects lists the layers that a remedy could help, the worst first.
func (c *comparison) suspects() (list []advice.Suspect) {
	for _, entry := range c.report.WorstLayers() {
		if entry.Cause != nil && *entry.Cause != Other {
			list = append(list, advice.Suspect{
				Layer: entry.matched, Remedy: remedyFor(entry), OwnSQNR: entry.OwnSQNR(), Rounded: *entry.Cause == Rounding,
			})
		}
	}
	return list
}

func remedyFor(l *Layer) advice.Remedy {
	w := l.Weight
	switch {
	case *l.Cause == Clipping:
		return advice.WidenRanges
	case *l.Cause != Weights || w == nil || w.Granularity == "" || w.Type.IsFloat() || opinfo.Is(l.matched.Root, opinfo.Lookup):
		return advice.KeepFloat
	case w.Granularity == quant.PerBlock && w.Type.Bits() < 8:
		return advice.WiderBlocks
	case w.Granularity == quant.PerTensor || w.Type.Bits() < 8:
		return advice.FinerWeights
	}
	return advice.KeepFloat
}
