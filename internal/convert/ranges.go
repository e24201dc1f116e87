package convert

import (
	"cmp"
	"fmt"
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
	return inParallel(e, leaders, func(leader *quantizer) error {
		format, params := leader.wanted.Format, leader.Params
		if !leader.fixed {
			strongest := slices.MaxFunc(members[leader], func(a, b *quantizer) int { return a.wanted.Precedence - b.wanted.Precedence })
			extent, err := e.cover(members[leader], strongest.wanted)
			if err != nil {
				return err
			}
			format = strongest.wanted.Format
			params = format.Fit(extent.Lo, extent.Hi)
			isLeaders := func(r plan.LearnedRange) bool { return r.Name == leader.Name && r.Format == format }
			if i := slices.IndexFunc(e.Plan.Learned, isLeaders); i >= 0 {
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
		// An observer that the user has named is taken as it is.
		if a.Observer == "" && (a.Precedence > 0 || e.opts.Observer == "") {
			method.Clipping = e.Plan.Clipping[q.Name]
		}
		lo, hi := method.Range(seen, a.Format)
		extent = extent.Union(quant.Extent{Lo: lo, Hi: hi})
	}
	return extent, nil
}
