package kernels

import (
	"slices"
	"testing"

	"golang.org/x/sys/cpu"
)

// The check that guards VNNI is itself tested on the loops that every AVX-512 CPU has.
func TestByteTileCheck(t *testing.T) {
	if !slices.Contains(Available(), AVX512) {
		t.Skip("only AVX-512 multiplies bytes")
	}
	defer Use(AVX512)()
	if !byteTilesAgree(false, 0x3f3f3f3f) {
		t.Error("the tiles differ from their twin on narrow bytes")
	}
	if byteTilesAgree(false, 0xffffffff) {
		t.Error("the check misses sums that saturate")
	}
	if hasVNNI() != cpu.X86.HasAVX512VNNI {
		t.Error("the VNNI tiles differ from their twin")
	}
}
