//go:build unix

package atomicfile

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAPipeIsWrittenToAndNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := unix.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- Write(path, writing("through", nil)) }()
	if got, err := os.ReadFile(path); err != nil || string(got) != "through" {
		t.Errorf("got %q, %v", got, err)
	}
	if err := <-done; err != nil || !IsStream(path) {
		t.Errorf("got %v; still a pipe: %v", err, IsStream(path))
	}
}
