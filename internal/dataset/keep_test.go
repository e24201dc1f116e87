package dataset

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"qtool/internal/tensor"
)

// withHole has six samples that hold their index in reused storage, and skips sample 2, which cannot be read.
func withHole(reads *atomic.Int32) *Set {
	read := func(i int, b *buffers) ([]*tensor.Tensor, error) {
		reads.Add(1)
		if i == 2 {
			return nil, errors.New("torn")
		}
		t := b.tensor(tensor.Uint8, 1)
		t.Bytes[0] = byte(i)
		return []*tensor.Tensor{t}, nil
	}
	return &Set{source: &source{path: "data", rows: 6, batch: 1, read: read, skip: func(string) {}}}
}

func committed(t *testing.T, s *Set) (got []byte) {
	t.Helper()
	err := s.EachInOrder(t.Context(), 3, nil, func() Worker {
		var last byte
		return Worker{
			Run:    func(_ int, feed []*tensor.Tensor) error { last = feed[0].Bytes[0]; return nil },
			Commit: func() { got = append(got, last) },
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestCommitsPassOverUnreadableSamples(t *testing.T) {
	if got := committed(t, withHole(new(atomic.Int32))); !slices.Equal(got, []byte{0, 1, 3, 4, 5}) {
		t.Errorf("got %v", got)
	}
}

func TestKeptSamplesAreNotReadAgain(t *testing.T) {
	var reads atomic.Int32
	kept, err := withHole(&reads).Select([]int{5, 2, 1, 3}).Keep(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := committed(t, kept); !slices.Equal(got, []byte{5, 1, 3}) || reads.Load() != 4 || kept.Name(1) != "data[1]" {
		t.Errorf("got %v after %d reads, the second named %s", got, reads.Load(), kept.Name(1))
	}
}
