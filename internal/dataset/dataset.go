// Package dataset turns the files that people have into feeds for a model. Data is streamed, never loaded whole.
package dataset

import (
	"fmt"
	"slices"
	"sync"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// source is one kind of data. It is made of rows (files, lines, chunks of recordings, or indices along axis 0),
// batch of them to a sample.
type source struct {
	path        string
	rows, batch int
	// files holds each row's path, where rows are files.
	files []string
	// place, if set, says where in its file a row is.
	place func(row int) string
	// lines holds each row's line number, where rows are lines.
	lines []int32
	// line, if set, reads a line by its number.
	line func(number int32) (string, error)
	// names describes each row, where rows are computed.
	names []string
	// typical, if set, lists samples whose mean run time is that of real use.
	typical []int
	// read returns one tensor for each input that the source was opened for.
	read func(sample int, b *buffers) ([]*tensor.Tensor, error)
	// images and audio are set when those of the Options shaped the samples.
	images, audio bool
	// ordered is set when going back to an earlier sample is slow.
	ordered bool
	close   func() error
	// mask is the position of the input that marks padding, counting from 1; 0 when there is none.
	mask int
	// inputs are those that read fills, with the first value of each state.
	inputs []*ir.Value
	states []State
	// preceding, if set, counts the samples before this one in its recording.
	preceding func(sample int) int

	// skip, if set, is told of each unreadable sample once; Each then goes on without it.
	skip    func(string)
	skipped sync.Map
}

func (s *source) samples() int { return s.rows / s.batch }

// Set is a list of samples, each a whole feed for one run of a model.
type Set struct {
	source *source
	// picks holds the source's samples that are in the set; nil means all.
	picks []int
	part  Part
	// carrier, if set, replaces the first states in each feed.
	carrier *Carrier
}

// Part places a shard in the list of samples that it was cut from.
type Part struct {
	// First and End bound the shard's samples among Total.
	First, End, Total int
	// Shards is the number of shards; 0 when the set is whole.
	Shards int
}

// FromTensors returns a set of samples that are already in memory.
func FromTensors(samples [][]*tensor.Tensor) *Set {
	read := func(i int, _ *buffers) ([]*tensor.Tensor, error) { return samples[i], nil }
	return &Set{source: &source{path: "data", rows: len(samples), batch: 1, read: read}}
}

// Computed returns a set with a sample for each name. Unless typical is nil, it lists those that Typical returns.
func Computed(names []string, typical []int, read func(sample int) ([]*tensor.Tensor, error)) *Set {
	return &Set{source: &source{
		path: "data", rows: len(names), batch: 1, names: names, typical: typical,
		read: func(sample int, _ *buffers) ([]*tensor.Tensor, error) { return read(sample) },
	}}
}

// Typical returns the samples by which to estimate run time: n evenly spaced ones, unless the data is of several
// kinds that real use mixes in another proportion.
func (s *Set) Typical(n int) *Set {
	if s.source.typical == nil {
		return s.Spread(n)
	}
	return &Set{source: s.source, picks: s.source.typical}
}

// Len returns the number of samples.
func (s *Set) Len() int {
	if s.picks == nil {
		return s.source.samples()
	}
	return len(s.picks)
}

func (s *Set) pick(i int) int {
	if s.picks == nil {
		return i
	}
	return s.picks[i]
}

// Name says where sample i comes from, for messages.
func (s *Set) Name(i int) string {
	first, count := s.Rows(i)
	switch {
	case s.source.names != nil:
		return s.source.names[first]
	case s.source.lines != nil:
		return fmt.Sprintf("%s:%d", s.source.path, s.source.lines[first])
	case s.source.files == nil:
		return fmt.Sprintf("%s[%d]", s.source.path, s.pick(i))
	case count > 1:
		return "the batch that starts at " + s.source.files[first]
	case s.source.place != nil:
		return s.source.files[first] + s.source.place(first)
	}
	return s.source.files[first]
}

// Rows returns the files, lines or rows of a stack that make up sample i.
func (s *Set) Rows(i int) (first, count int) { return s.pick(i) * s.source.batch, s.source.batch }

// Read returns sample i in the order of the model's inputs. It may be called from many goroutines.
func (s *Set) Read(i int) ([]*tensor.Tensor, error) { return s.read(i, new(buffers)) }

func (s *Set) read(i int, b *buffers) (feed []*tensor.Tensor, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("cannot be decoded: %v", r)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", s.Name(i), err)
		}
	}()
	b.used = 0
	if feed, err = s.source.read(s.pick(i), b); err != nil {
		return nil, err
	}
	return s.carrier.Carry(s, i, feed)
}

// Files lists the files that hold the data, whether or not their samples are in this subset.
func (s *Set) Files() []string {
	return slices.Compact(append([]string{s.source.path}, s.source.files...))
}

// Close releases the files of s and of every subset of it.
func (s *Set) Close() error {
	if s == nil || s.source.close == nil {
		return nil
	}
	return s.source.close()
}

// Select returns the subset with the given samples.
func (s *Set) Select(indices []int) *Set {
	return s.subset(len(indices), func(i int) int { return indices[i] })
}

// Spread returns n evenly spaced samples, or s itself when n is 0 or s has no more than n.
func (s *Set) Spread(n int) *Set {
	if n <= 0 || n >= s.Len() {
		return s
	}
	return s.subset(n, func(i int) int { return i * s.Len() / n })
}

// Shard returns the index-th of count runs of neighbouring samples, counting from 1. It may be empty.
func (s *Set) Shard(index, count int) *Set {
	first, end := ShardStart(index, count, s.Len()), ShardStart(index+1, count, s.Len())
	shard := s.subset(end-first, func(i int) int { return first + i })
	shard.part = Part{First: first, End: end, Total: s.Len(), Shards: count}
	return shard
}

// ShardStart returns the first of total samples that falls in the index-th of count shards.
func ShardStart(index, count, total int) int { return (index - 1) * total / count }

// Part says which samples s holds of the set that it is a shard of.
func (s *Set) Part() Part {
	if s.part.Shards == 0 {
		return Part{End: s.Len(), Total: s.Len()}
	}
	return s.part
}

func (s *Set) subset(n int, index func(int) int) *Set {
	picks := make([]int, n)
	for i := range picks {
		picks[i] = s.pick(index(i))
	}
	return &Set{source: s.source, picks: picks, carrier: s.carrier}
}

// buffers hands out the same storage for one sample after another.
type buffers struct {
	tensors []*tensor.Tensor
	used    int
}

// tensor returns a tensor whose contents are arbitrary.
func (b *buffers) tensor(elem tensor.DType, shape ...int) *tensor.Tensor {
	if b.used == len(b.tensors) {
		b.tensors = append(b.tensors, new(tensor.Tensor))
	}
	t := b.tensors[b.used]
	b.used++
	size := tensor.Count(shape) * elem.Size()
	if cap(t.Bytes) < size {
		// Whole words keep the storage aligned for any type that it holds later.
		t.Bytes = tensor.Reinterpret[byte](make([]uint64, (size+7)/8))
	}
	t.Type, t.Shape, t.Bytes = elem, append(t.Shape[:0], shape...), t.Bytes[:size]
	return t
}

// Without returns the samples that are not in other, which must be a part of the same data.
func (s *Set) Without(other *Set) *Set {
	if other == s {
		return s.Select(nil)
	}
	taken := map[int]bool{}
	for i := range other.Len() {
		taken[other.pick(i)] = true
	}
	rest := []int{}
	for i := range s.Len() {
		if !taken[s.pick(i)] {
			rest = append(rest, i)
		}
	}
	return s.Select(rest)
}

// Places returns a function from the index of a sample in a subset of s to its index in s.
func (s *Set) Places(subset *Set) func(i int) int {
	if subset == s {
		return func(i int) int { return i }
	}
	places := make(map[int]int, s.Len())
	for i := range s.Len() {
		places[s.pick(i)] = i
	}
	return func(i int) int { return places[subset.pick(i)] }
}
