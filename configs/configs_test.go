package configs

import (
	"path/filepath"
	"testing"
)

func TestEveryFileInTheFoldersIsEmbedded(t *testing.T) {
	paths, err := filepath.Glob("*/*")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %v: %v", paths, err)
	}
	for _, path := range paths {
		if _, err := Files.ReadFile(filepath.ToSlash(path)); err != nil {
			t.Error(err)
		}
	}
}
