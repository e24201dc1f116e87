package metrics

import (
	"context"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
)

const (
	// rivals is the number of classes that are given a chance to overtake the best.
	rivals = 4
	// mostLeads bounds the rows whose leads are kept, and leadSamples the samples that Leads runs.
	mostLeads, leadSamples = 2048, 256
)

// Lead holds by how much the reference's best class in one row beats each of the next few.
type Lead []float32

// contest is a row's lead, with the candidate's error in it.
type contest struct{ lead, shift Lead }

func newContest(want, got []float32) contest {
	var top []int
	for class, score := range want {
		i := len(top)
		for i > 0 && score > want[top[i-1]] {
			i--
		}
		if i <= rivals {
			top = slices.Insert(top[:min(len(top), rivals)], i, class)
		}
	}
	var c contest
	for _, rival := range top[1:] {
		lead := want[top[0]] - want[rival]
		c.lead, c.shift = append(c.lead, lead), append(c.shift, got[top[0]]-got[rival]-lead)
	}
	return c
}

// Leads runs a classifier on some of data, to see how close its calls are.
func Leads(ctx context.Context, m *ir.Model, data *dataset.Set, jobs int) ([]Lead, error) {
	r := pass.NewReference(m)
	p, err := pass.MatchPorts(r.Graph, r.Graph)
	if err != nil {
		return nil, err
	}
	sc, err := newScorer(p, nil)
	if err != nil {
		return nil, err
	}
	itself := func() pass.Meter { return func(s *pass.Sample) (func(), error) { return sc.measure(s, s.Outputs) } }
	err = r.Run(ctx, data.Spread(leadSamples), jobs, nil, itself)
	return leadsOf(sc.contests), err
}

func leadsOf(contests []contest) []Lead {
	leads := make([]Lead, len(contests))
	for i, c := range contests {
		leads[i] = c.lead
	}
	return leads
}

// ExpectedDisagreement estimates the percentage of rows that change class. A count of them is mostly luck until
// there are thousands of rows, so this sets every row's errors, with both signs, against every row's lead and
// against some more leads.
func (a *Accuracy) ExpectedDisagreement(more []Lead) float64 {
	leads, overturned := slices.Concat(leadsOf(a.contests), more), 0
	for _, lead := range leads {
		for _, c := range a.contests {
			for _, sign := range [2]float32{1, -1} {
				for k := range min(len(lead), len(c.shift)) {
					if lead[k] < sign*c.shift[k] {
						overturned++
						break
					}
				}
			}
		}
	}
	return 100 * float64(overturned) / float64(2*len(leads)*len(a.contests))
}
