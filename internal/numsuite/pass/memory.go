package pass

import (
	"sync"

	"qtool/internal/dataset"
	"qtool/internal/tensor"
)

// memoryLimit bounds the bytes of remembered outputs. Samples beyond it are run again.
const memoryLimit = 256 << 20

// memory keeps the outputs of some samples, each known by its first row in the data. A nil memory keeps nothing.
type memory struct {
	mu      sync.Mutex
	outputs map[int][]*tensor.Tensor
	bytes   int
}

func newMemory(samples *dataset.Set) *memory {
	m := &memory{outputs: map[int][]*tensor.Tensor{}}
	for i := range samples.Len() {
		row, _ := samples.Rows(i)
		m.outputs[row] = nil
	}
	return m
}

func (m *memory) recall(row int) []*tensor.Tensor {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.outputs[row]
}

func (m *memory) keep(row int, outputs []*tensor.Tensor) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, wanted := m.outputs[row]; !wanted || m.bytes > memoryLimit {
		return
	}
	for _, t := range outputs {
		m.outputs[row], m.bytes = append(m.outputs[row], t.Clone()), m.bytes+len(t.Bytes)
	}
}
