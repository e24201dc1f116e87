package observe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/dataset"
)

// Stats holds the statistics of one model's tensors.
type Stats struct {
	// Model is the digest of the prepared model.
	Model   string
	Samples int

	runs    []run
	tensors map[string]*Tensor
}

// run is a stretch of one data set that has been observed.
type run struct {
	dataset.Part
	// checksum adds up a hash of each sample, so it depends on neither their order nor the sharding.
	checksum uint64
}

func (r run) whole() bool { return r.First == 0 && r.End == r.Total }

// Tensor returns a value's statistics, or nil if no sample reached it.
func (s *Stats) Tensor(name string) *Tensor { return s.tensors[name] }

// Len returns the number of values that have statistics.
func (s *Stats) Len() int { return len(s.tensors) }

// Cover records which samples s was made from, so that Merge can tell when some are given twice.
// checksum is the sum of their hashes.
func (s *Stats) Cover(part dataset.Part, checksum uint64) {
	if part.First < part.End {
		s.runs = joinRuns(append(s.runs, run{part, checksum}))
	}
}

// Merge adds other to s, and takes over its storage. The result does not depend on the order of merging.
// On an error s is unchanged.
func (s *Stats) Merge(other *Stats) error {
	if other.Model != s.Model {
		return errors.New("these statistics come from another prepared model")
	}
	for _, a := range s.runs {
		for _, b := range other.runs {
			if err := checkApart(a, b); err != nil {
				return err
			}
		}
	}
	s.runs = joinRuns(append(s.runs, other.runs...))
	s.Samples += other.Samples
	if s.tensors == nil {
		s.tensors = map[string]*Tensor{}
	}
	for name, t := range other.tensors {
		if mine := s.tensors[name]; mine != nil {
			mine.merge(t)
		} else {
			s.tensors[name] = t
		}
	}
	return nil
}

// checkApart refuses runs that share samples. Shards of equally long data sets are taken to be of the same one.
func checkApart(a, b run) error {
	switch {
	case a.Total != b.Total || a.End <= b.First || b.End <= a.First:
		return nil
	case !a.whole() || !b.whole():
		return fmt.Errorf("%s is given twice", describePart(dataset.Part{
			First: max(a.First, b.First), End: min(a.End, b.End), Total: a.Total, Shards: max(a.Shards, b.Shards),
		}))
	case a.checksum == b.checksum:
		return fmt.Errorf("the same %d samples are given twice", a.Total)
	}
	return nil
}

// joinRuns sorts runs and joins neighbours, which makes all the shards of a data set equal to one run over it.
func joinRuns(runs []run) (joined []run) {
	slices.SortFunc(runs, func(a, b run) int {
		return cmp.Or(cmp.Compare(a.Total, b.Total), cmp.Compare(a.First, b.First), cmp.Compare(a.checksum, b.checksum))
	})
	for _, r := range runs {
		if n := len(joined) - 1; n >= 0 && joined[n].Total == r.Total && joined[n].End == r.First {
			r.First, r.Shards, r.checksum = joined[n].First, max(r.Shards, joined[n].Shards), r.checksum+joined[n].checksum
			joined = joined[:n]
		}
		if r.whole() {
			r.Shards = 0
		}
		joined = append(joined, r)
	}
	return joined
}

// Missing describes each stretch of samples that is absent because its shard was not merged in.
func (s *Stats) Missing() (gaps []string) {
	for i, r := range s.runs {
		before, after := r.Part, r.Part
		before.First, before.End = 0, r.First
		if i > 0 && s.runs[i-1].Total == r.Total {
			before.First = s.runs[i-1].End
		}
		if before.First < before.End {
			gaps = append(gaps, describePart(before))
		}
		after.First, after.End = r.End, r.Total
		if after.First < after.End && (i+1 == len(s.runs) || s.runs[i+1].Total != r.Total) {
			gaps = append(gaps, describePart(after))
		}
	}
	return gaps
}

// describePart names samples from 1, and their shards if they are whole shards.
func describePart(p dataset.Part) string {
	samples := fmt.Sprintf("samples %d to %d of %d", p.First+1, p.End, p.Total)
	shardOf := func(sample int) int { return ((sample+1)*p.Shards + p.Total - 1) / p.Total }
	first, last := shardOf(p.First), shardOf(p.End-1)
	switch {
	case p.Shards == 0 || dataset.ShardStart(first, p.Shards, p.Total) != p.First || dataset.ShardStart(last+1, p.Shards, p.Total) != p.End:
		return "the run of " + samples
	case first == last:
		return fmt.Sprintf("shard %d/%d (%s)", first, p.Shards, samples)
	}
	return fmt.Sprintf("the run of shards %d/%d to %d/%d (%s)", first, p.Shards, last, p.Shards, samples)
}
