package onnxio

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"qtool/internal/tensor"
)

func TestSpillMapsWhatPassesItsBudget(t *testing.T) {
	s := &Spill{Folder: t.TempDir(), resident: spillBudget - alignment}
	for i, size := range []int{alignment, alignment + 1, 3 * alignment} {
		original := tensor.Vector(bytes.Repeat([]byte{byte(i + 1)}, size)...)
		kept, err := s.Keep(original)
		if err != nil {
			t.Fatal(err)
		}
		if Release(kept); !bytes.Equal(kept.Bytes, original.Bytes) || (kept == original) != (i == 0) {
			t.Errorf("tensor %d: changed, or in the wrong place", i)
		}
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(s.Folder); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
	s.Folder = filepath.Join(s.Folder, "absent")
	if _, err := s.Keep(tensor.New(tensor.Uint8, alignment)); err == nil {
		t.Error("a folder that does not exist gave no error")
	}
}
