package onnxio

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/edsrzf/mmap-go"

	"qtool/internal/tensor"
)

// Spill holds computed tensors that together may not fit in memory. Once they pass a budget, it moves them to a
// temporary file and maps them, so that Release applies to them as it does to a model's own. A nil Spill
// leaves everything in memory.
type Spill struct {
	// Folder is where the file goes. The system's temporary folder often lies in memory itself.
	Folder string

	mu       sync.Mutex
	resident int
	file     *os.File
	// lingers is set where an open file cannot be removed.
	lingers bool
	size    int64
	mapped  []mmap.MMap
}

// spillBudget is how many bytes a Spill leaves in memory.
const spillBudget = 64 << 20

// Keep returns a tensor equal to t that lasts until Close. It is safe for concurrent use.
func (s *Spill) Keep(t *tensor.Tensor) (*tensor.Tensor, error) {
	if s == nil || len(t.Bytes) < alignment {
		return t, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resident+len(t.Bytes) <= spillBudget {
		s.resident += len(t.Bytes)
		return t, nil
	}
	data, err := s.store(t.Bytes)
	if err != nil {
		return nil, fmt.Errorf("cannot set data aside in %s: %w", s.Folder, err)
	}
	return &tensor.Tensor{Type: t.Type, Shape: t.Shape, Bytes: data}, nil
}

// KeepCopies is Keep for tensors whose storage is about to be used again.
func (s *Spill) KeepCopies(tensors []*tensor.Tensor) ([]*tensor.Tensor, error) {
	copies := make([]*tensor.Tensor, len(tensors))
	for i, t := range tensors {
		kept, err := s.Keep(t.Clone())
		if err != nil {
			return nil, err
		}
		copies[i] = kept
	}
	return copies, nil
}

func (s *Spill) store(b []byte) (data mmap.MMap, err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.Folder, ".qtool-*.tmp"); err != nil {
			return nil, err
		}
		// Without a name, the file goes however the process ends.
		s.lingers = os.Remove(s.file.Name()) != nil
	}
	if _, err := s.file.WriteAt(b, s.size); err != nil {
		return nil, err
	}
	if data, err = mmap.MapRegion(s.file, len(b), mmap.RDONLY, 0, s.size); err != nil {
		return nil, err
	}
	s.mapped, s.size = append(s.mapped, data), s.size+int64(len(b)+-len(b)&(alignment-1))
	register(data)
	return data, nil
}

// Close frees the file.
func (s *Spill) Close() (err error) {
	if s == nil || s.file == nil {
		return nil
	}
	for _, data := range s.mapped {
		err = errors.Join(err, unmap(data))
	}
	if err = errors.Join(err, s.file.Close()); s.lingers {
		err = errors.Join(err, os.Remove(s.file.Name()))
	}
	s.file, s.mapped, s.size = nil, nil, 0
	return err
}

// Another returns an empty Spill in the same folder, for tensors with a shorter life.
func (s *Spill) Another() *Spill {
	if s == nil {
		return nil
	}
	return &Spill{Folder: s.Folder}
}
