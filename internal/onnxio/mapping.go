package onnxio

import (
	"errors"
	"os"
	"sync"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"qtool/internal/tensor"
)

// mappings holds every open mapping by its address, so that release never touches the heap.
var mappings = struct {
	sync.RWMutex
	byAddress map[uintptr]mmap.MMap
	bytes     int
}{byAddress: map[uintptr]mmap.MMap{}}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// mapFile maps a whole file for reading.
func mapFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a folder, not a file")
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() == 0:
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := mmap.Map(f, mmap.RDONLY, 0)
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	register(data)
	return data, nil
}

func register(data mmap.MMap) {
	mappings.Lock()
	defer mappings.Unlock()
	mappings.byAddress[address(data)] = data
	mappings.bytes += len(data)
}

func unmap(data mmap.MMap) error {
	if len(data) == 0 {
		return nil
	}
	mappings.Lock()
	defer mappings.Unlock()
	delete(mappings.byAddress, address(data))
	mappings.bytes -= len(data)
	return data.Unmap()
}

// Release lets the system reclaim the memory of a tensor that is mapped from a file, and does nothing
// for any other. The tensor stays valid: its pages are read again when needed.
func Release(t *tensor.Tensor) { release(t.Bytes) }

// residentBytes of mappings in all stay in memory. That is little beside the heap's garbage, and a small model would
// spend a few hundredths of its time on reading them back. Only tests change it.
var residentBytes = 16 << 20

func release(b []byte) {
	page := os.Getpagesize()
	if len(b) < page {
		return
	}
	mappings.RLock()
	defer mappings.RUnlock()
	if mappings.bytes <= residentBytes {
		return
	}
	for start, data := range mappings.byAddress {
		if at := address(b); at >= start && at-start < uintptr(len(data)) {
			offset := int(at - start)
			dropPages(data[offset-offset%page : offset+len(b)])
		}
	}
}
