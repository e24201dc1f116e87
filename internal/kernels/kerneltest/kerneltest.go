// Package kerneltest helps to test code that depends on the kernels' tier.
package kerneltest

import (
	"testing"
	"unsafe"

	"qtool/internal/kernels"
)

// EachTier runs test as a subtest on every tier that this CPU has. It must not be used by parallel tests.
func EachTier(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	for _, tier := range kernels.Available() {
		t.Run(tier.String(), func(t *testing.T) {
			defer kernels.Use(tier)()
			test(t)
		})
	}
}

// Guarded returns a copy of values between two guard zones, and fails the test at its end if either zone
// was written to. As floats the zones are NaN, so a stray read shows in the result.
func Guarded[T any](t testing.TB, values []T) []T {
	const zone, mark = 64, 0xff
	all := make([]T, zone+len(values)+zone)
	size := int(unsafe.Sizeof(all[0]))
	raw := unsafe.Slice((*byte)(unsafe.Pointer(&all[0])), len(all)*size)
	for i := range raw {
		raw[i] = mark
	}
	inner := all[zone : zone+len(values) : zone+len(values)]
	copy(inner, values)
	t.Cleanup(func() {
		for i := range zone * size {
			if raw[i] != mark || raw[len(raw)-1-i] != mark {
				t.Errorf("a write outside a buffer of %d elements", len(values))
				return
			}
		}
	})
	return inner
}
