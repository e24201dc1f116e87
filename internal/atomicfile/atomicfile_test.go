package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func writing(s string, result error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return errors.Join(err, result)
	}
}

// wantOnly checks that path holds content and that nothing lies beside it.
func wantOnly(t *testing.T, path, content string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != content {
		t.Errorf("got %.20q, %v; want %q", got, err, content)
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); err != nil || len(entries) != 1 {
		t.Errorf("the folder holds %v, %v", entries, err)
	}
}

func existing(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out")
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWriteReplacesAndKeepsPermissions(t *testing.T) {
	path := existing(t)
	if err := Write(path, writing("new", nil)); err != nil {
		t.Fatal(err)
	}
	wantOnly(t, path, "new")
	if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info.Mode(), err)
	}
}

func TestFailureKeepsTheEarlierFile(t *testing.T) {
	path, full := existing(t), errors.New("disk full")
	if err := Write(path, writing(strings.Repeat("x", 1<<17), full)); !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	wantOnly(t, path, "old")
}

func TestPanicKeepsTheEarlierFile(t *testing.T) {
	path := existing(t)
	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
		wantOnly(t, path, "old")
	}()
	t.Error(Write(path, func(io.Writer) error { panic("bug") }))
}

func TestCheckWritable(t *testing.T) {
	input := existing(t)
	dir := filepath.Dir(input)
	for path, want := range map[string]string{
		dir:              "is a folder",
		dir + "/new/":    "is a folder",
		dir + "/no/file": "cannot write " + dir + "/no/file",
		"":               "empty",
	} {
		if err := CheckWritable(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", path, err, want)
		}
	}
	if err := CheckWritable(filepath.Join(dir, "new")); err != nil {
		t.Error(err)
	}
	wantOnly(t, input, "old")
}
