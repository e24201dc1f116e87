package atomicfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func stageWith(t *testing.T, path, content string) *Folder {
	t.Helper()
	f, err := StageFolder(path, func(name string) bool { return name == "file" })
	if err == nil {
		err = Write(filepath.Join(f.Staged, "file"), writing(content, nil))
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestFolderIsReplacedWholeOrNotAtAll(t *testing.T) {
	parent := t.TempDir()
	path := filepath.Join(parent, "out")
	for _, content := range []string{"first", "second"} {
		if err := stageWith(t, path, content).Commit(); err != nil {
			t.Fatal(err)
		}
	}
	if err := stageWith(t, path, "third").Discard(); err != nil {
		t.Fatal(err)
	}
	wantOnly(t, filepath.Join(path, "file"), "second")
	if entries, _ := os.ReadDir(parent); len(entries) != 1 {
		t.Errorf("left behind: %v", entries)
	}
}

func TestFolderKeepsAFileThatArrivesMeanwhile(t *testing.T) {
	path := t.TempDir()
	f := stageWith(t, path, "result")
	if err := Write(filepath.Join(path, "notes"), writing("mine", nil)); err != nil {
		t.Fatal(err)
	}
	if err := f.Commit(); err == nil || !strings.Contains(err.Error(), "it holds notes") {
		t.Errorf("got %v", err)
	}
	wantOnly(t, filepath.Join(path, "notes"), "mine")
}
