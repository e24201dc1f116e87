package dataset

import (
	"context"

	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

// Keep reads and decodes the samples once, and returns a set that serves them from spill, or from memory if that is
// nil. They keep their names, rows and padding. Those that Each leaves out are not in it. Nothing may write to its feeds.
func (s *Set) Keep(ctx context.Context, spill *onnxio.Spill) (*Set, error) {
	feeds, picks := map[int][]*tensor.Tensor{}, []int{}
	err := s.Each(ctx, 1, nil, func() func(int, []*tensor.Tensor) error {
		return func(i int, feed []*tensor.Tensor) (err error) {
			picks = append(picks, s.pick(i))
			feeds[s.pick(i)], err = spill.KeepCopies(feed)
			return err
		}
	})
	if err != nil {
		return nil, err
	}
	from := s.source
	kept := &source{
		path: from.path, rows: from.rows, batch: from.batch, files: from.files, place: from.place, names: from.names, lines: from.lines, mask: from.mask,
		read: func(sample int, _ *buffers) ([]*tensor.Tensor, error) { return feeds[sample], nil },
	}
	for _, sample := range from.typical {
		if feeds[sample] != nil {
			kept.typical = append(kept.typical, sample)
		}
	}
	return &Set{source: kept, picks: picks, part: s.part}, nil
}
