package kerneltest

import (
	"testing"
	"unsafe"
)

// recorder stands in for a test that is meant to fail.
type recorder struct {
	testing.TB
	cleanup func()
	failed  bool
}

func (r *recorder) Cleanup(f func())      { r.cleanup = f }
func (r *recorder) Errorf(string, ...any) { r.failed = true }

func TestGuardedNoticesOnlyAWriteOutside(t *testing.T) {
	for index, outside := range map[int]bool{1: false, 2: true} {
		r := &recorder{}
		unsafe.Slice(&Guarded(r, []float32{1, 2})[0], 3)[index] = 0
		if r.cleanup(); r.failed != outside {
			t.Errorf("a write to element %d of 2: failed is %t", index, r.failed)
		}
	}
}
