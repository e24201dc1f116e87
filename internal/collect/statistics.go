package collect

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/tensor"
)

// Statistics observes the targets over the data, and feeds any other needs in the same pass. The statistics of
// shards merge exactly. The caller sets the result's Model if it is to be stored.
func Statistics(ctx context.Context, m *ir.Model, targets []observe.Target, data *dataset.Set, opts Options, others ...Need) (*observe.Stats, error) {
	values, err := findValues(m, targets)
	if err != nil {
		return nil, err
	}
	var observers []*observer
	need := Need{Values: values, NewCollector: func() Collector {
		o := &observer{observer: observe.NewObserver(targets), notes: newNotes(len(targets), data.Len())}
		observers = append(observers, o)
		return o
	}}
	opts.Label = cmp.Or(opts.Label, "calibrating")
	if err := Run(ctx, m, data, opts, append([]Need{need}, others...)...); err != nil {
		return nil, err
	}
	var seen notes
	var checksum uint64
	stats := new(observe.Stats)
	for _, o := range observers {
		checksum += o.checksum
		o.notes.reach(data.Len(), o.observer)
		seen.merge(&o.notes)
		if err := stats.Merge(o.observer.Stats()); err != nil {
			return nil, err
		}
	}
	stats.Cover(data.Part(), checksum)
	if opts.Warn != nil {
		for _, warning := range seen.review(m.Graph.Feeds(), data, stats, targets) {
			opts.Warn(warning)
		}
	}
	return stats, nil
}

func findValues(m *ir.Model, targets []observe.Target) ([]*ir.Value, error) {
	byName := m.ValuesByName()
	values := make([]*ir.Value, len(targets))
	for i, target := range targets {
		values[i] = byName[target.Name]
		if values[i] == nil {
			return nil, fmt.Errorf("the model has no value %q to observe", target.Name)
		}
	}
	return values, nil
}

// observer is the Collector of statistics.
type observer struct {
	observer *observe.Observer
	padding  *dataset.Padding
	checksum uint64
	notes    notes
}

func (o *observer) Begin(s *Sample) {
	sum := hash(s.Feed)
	o.checksum += sum
	o.padding = s.Padding
	o.notes.reach(s.Index, o.observer)
	o.notes.look(s.Index, s.Feed, sum, s.Padding)
	o.observer.Begin(sum)
}

func (o *observer) Observe(target int, t *tensor.Tensor) error {
	o.observer.Observe(target, o.padding.Strip(t))
	return nil
}

func (o *observer) End() error {
	o.observer.End()
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// hash identifies a feed by its content, at the speed of memory.
func hash(feed []*tensor.Tensor) (sum uint64) {
	for _, t := range feed {
		sum = (sum ^ hash(t.Items) ^ uint64(len(t.Bytes))<<32 ^ uint64(crc32.Checksum(t.Bytes, castagnoli))) * 0x9e3779b97f4a7c15
		sum ^= sum >> 29
	}
	return sum
}
