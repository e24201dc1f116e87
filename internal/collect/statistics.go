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
	g := NewGathering(targets, data)
	if err := g.Add(ctx, m, data, opts, others...); err != nil {
		return nil, err
	}
	return g.Stats(), nil
}

// Gathering is the statistics of a data set, taken a few samples at a time. How the samples are divided changes nothing.
type Gathering struct {
	Targets []observe.Target
	Data    *dataset.Set

	rest     *dataset.Set
	stats    *observe.Stats
	seen     notes
	checksum uint64
}

// NewGathering has observed none of the data yet.
func NewGathering(targets []observe.Target, data *dataset.Set) *Gathering {
	return &Gathering{Targets: targets, Data: data, rest: data, stats: new(observe.Stats)}
}

// Rest returns the samples that have not been added.
func (g *Gathering) Rest() *dataset.Set { return g.rest }

// Stats returns the statistics so far, which a later Add changes.
func (g *Gathering) Stats() *observe.Stats { return g.stats }

// Add observes some of the rest. With the last of them come the warnings about the whole data.
func (g *Gathering) Add(ctx context.Context, m *ir.Model, some *dataset.Set, opts Options, others ...Need) error {
	values, err := findValues(m, g.Targets)
	if err != nil {
		return err
	}
	var observers []*observer
	place := g.Data.Places(some)
	need := Need{Values: values, NewCollector: func() Collector {
		o := &observer{observer: observe.NewObserver(g.Targets), place: place, notes: newNotes(len(g.Targets), g.Data.Len())}
		observers = append(observers, o)
		return o
	}}
	opts.Label = cmp.Or(opts.Label, "calibrating")
	if err := Run(ctx, m, some, opts, append([]Need{need}, others...)...); err != nil {
		return err
	}
	for _, o := range observers {
		g.checksum += o.checksum
		o.notes.reach(g.Data.Len(), o.observer)
		g.seen.merge(&o.notes)
		if err := g.stats.Merge(o.observer.Stats()); err != nil {
			return err
		}
	}
	if g.rest = g.rest.Without(some); g.rest.Len() == 0 {
		g.finish(m, opts.Warn)
	}
	return nil
}

func (g *Gathering) finish(m *ir.Model, warn func(string)) {
	g.stats.Cover(g.Data.Part(), g.checksum)
	if warn != nil {
		for _, warning := range g.seen.review(m.Graph.Feeds(), g.Data, g.stats, g.Targets) {
			warn(warning)
		}
	}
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
	// place gives the index in the whole data of each sample of the pass.
	place    func(i int) int
	checksum uint64
	notes    notes
}

func (o *observer) Begin(s *Sample) {
	sum := hash(s.Feed)
	o.checksum += sum
	o.padding = s.Padding
	o.notes.reach(o.place(s.Index), o.observer)
	o.notes.look(o.place(s.Index), s.Feed, sum, s.Padding)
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
