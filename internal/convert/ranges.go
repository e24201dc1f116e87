package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"qtool/internal/observe"
	"qtool/internal/plan"
	"qtool/internal/quant"
)

// chooseRanges gives each set of quantizers that share an encoding the one that covers the ranges of them all.
func (e *encoder) chooseRanges() error {
	members := map[*quantizer][]*quantizer{}
	var leaders []*quantizer
	for _, q := range e.quantizers.all {
		leader := q.leader()
		if members[leader] == nil {
			leaders = append(leaders, leader)
		}
		members[leader] = append(members[leader], q)
	}
	err := inParallel(e, leaders, func(leader *quantizer) error {
		format, params := leader.wanted.Format, leader.Params
		if !leader.fixed {
			wanted := strongest(members[leader])
			extent, err := e.cover(members[leader], wanted)
			if err != nil {
				return err
			}
			format = wanted.Format
			params = format.Fit(extent.Lo, extent.Hi)
			if i := e.learnedRange(leader, format); i >= 0 {
				params = e.Plan.Learned[i].Params
			}
		}
		for _, q := range members[leader] {
			q.Format, q.Params = format, params
			if !leader.fixed {
				q.Leader = leader.Quantizer
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	maps.DeleteFunc(members, func(leader *quantizer, set []*quantizer) bool {
		return leader.fixed || e.isNamed(strongest(set)) || e.learnedRange(leader, leader.Format) >= 0
	})
	e.alignOffsets(members)
	return nil
}

// strongest returns what the rule of highest precedence wants of a set.
func strongest(set []*quantizer) plan.Activation {
	return slices.MaxFunc(set, func(a, b *quantizer) int { return a.wanted.Precedence - b.wanted.Precedence }).wanted
}

// learnedRange returns the index of a set's range among those that the plan has learned, or -1.
func (e *encoder) learnedRange(leader *quantizer, format quant.Format) int {
	return slices.IndexFunc(e.Plan.Learned, func(r plan.LearnedRange) bool { return r.Name == leader.Name && r.Format == format })
}

// isNamed reports whether the user has named the observer, whose range is then taken as it is.
func (e *encoder) isNamed(a plan.Activation) bool {
	return a.Observer != "" || a.Precedence == 0 && e.opts.Observer != ""
}

func (e *encoder) cover(members []*quantizer, a plan.Activation) (extent quant.Extent, err error) {
	method := observe.Method{Name: cmp.Or(a.Observer, DefaultObserver), Percentile: a.Percentile}
	if a.Precedence == 0 {
		method.Name = cmp.Or(e.opts.Observer, method.Name)
	}
	if err := method.Check(); err != nil {
		return extent, err
	}
	for _, q := range members {
		if q.derived {
			continue
		}
		seen := e.stats.Tensor(q.Name)
		if seen == nil {
			return extent, fmt.Errorf("the statistics have nothing on %s", q)
		}
		if !e.isNamed(a) {
			method.Clipping = e.Plan.Clipping[q.Name]
		}
		lo, hi := method.Range(seen, a.Format)
		extent = extent.Union(quant.Extent{Lo: lo, Hi: hi})
	}
	return extent, nil
}
