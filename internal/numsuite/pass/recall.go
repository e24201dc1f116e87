package pass

import (
	"sync"

	"qtool/internal/dataset"
	"qtool/internal/memory"
	"qtool/internal/tensor"
)

// recallLimit bounds the bytes of remembered outputs. Samples beyond it are run again.
const recallLimit = 256 << 20

// recall keeps the outputs of some samples, each known by its first row in the data. A nil recall keeps nothing.
type recall struct {
	mu      sync.Mutex
	outputs map[int][]*tensor.Tensor
	bytes   int
}

func newRecall(samples *dataset.Set) *recall {
	r := &recall{outputs: map[int][]*tensor.Tensor{}}
	for i := range samples.Len() {
		row, _ := samples.Rows(i)
		r.outputs[row] = nil
	}
	return r
}

func (r *recall) get(row int) []*tensor.Tensor {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.outputs[row]
}

func (r *recall) keep(row int, outputs []*tensor.Tensor) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, wanted := r.outputs[row]; !wanted || int64(r.bytes) >= memory.Share(recallLimit) {
		return
	}
	for _, t := range outputs {
		memory.NoteShared(int64(len(t.Bytes)))
		r.outputs[row], r.bytes = append(r.outputs[row], t.Clone()), r.bytes+len(t.Bytes)
	}
}
