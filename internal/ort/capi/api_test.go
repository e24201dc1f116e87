package capi

import (
	"path/filepath"
	"strings"
	"testing"
	"unsafe"
)

func TestLoadNamesALibraryThatIsMissing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent")
	if _, _, err := load(path); err == nil || !strings.HasPrefix(err.Error(), path+" cannot be loaded") {
		t.Errorf("got %v", err)
	}
}

func TestStringsSurviveC(t *testing.T) {
	want := []string{"", "logits", "größe"}
	for i, p := range unsafe.Slice(cStrings(want), len(want)) {
		if got := goString(p); got != want[i] {
			t.Errorf("got %q, want %q", got, want[i])
		}
	}
}
