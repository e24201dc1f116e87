// Package atomicfile writes files that appear whole or not at all.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Write stores what write produces at path. An earlier file there survives any failure.
func Write(path string, write func(io.Writer) error) error {
	if isStream(path) {
		return writeStream(path, write)
	}
	temp, err := Stage(path, write)
	if err != nil {
		return err
	}
	return Commit(temp, path)
}

// Stage writes a hidden file beside path, flushes it to disk and returns its path.
// The caller passes that to Commit or removes it.
func Stage(path string, write func(io.Writer) error) (string, error) {
	f, err := os.OpenFile(TempName(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return "", failure(path, err)
	}
	done := false
	defer func() {
		if !done { // write failed or panicked
			_ = f.Close()
			_ = os.Remove(f.Name())
		}
	}()
	if old, err := os.Stat(path); err == nil {
		_ = f.Chmod(old.Mode().Perm()) // some file systems have no permissions
	}
	if err := fill(f, path, write); err != nil {
		return "", err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return "", failure(path, err)
	}
	done = true
	return f.Name(), nil
}

// Commit moves a staged file to path, or removes it if that fails.
func Commit(temp, path string) error {
	if err := os.Rename(temp, path); err != nil {
		_ = os.Remove(temp)
		return failure(path, err)
	}
	return nil
}

// TempName returns an unused hidden path in path's folder.
func TempName(path string) string {
	return filepath.Join(filepath.Dir(path), ".qtool-"+rand.Text()[:12]+".tmp")
}

// CheckWritable tells early whether Write would fail, and refuses a path that is one of the inputs.
func CheckWritable(path string, inputs ...string) error {
	if path == "" {
		return errors.New("the output path is empty")
	}
	if IsOneOf(path, inputs) {
		return fmt.Errorf("cannot write %s: it is one of the inputs", path)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return failure(path, err)
	case err == nil && info.IsDir() || os.IsPathSeparator(path[len(path)-1]):
		return fmt.Errorf("cannot write %s: it is a folder", path)
	case isStream(path):
		return nil
	}
	temp, err := Stage(path, func(io.Writer) error { return nil })
	if err != nil {
		return err
	}
	return os.Remove(temp)
}

// IsOneOf reports whether path leads to the same existing file as any of others, by whatever name.
func IsOneOf(path string, others []string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	for _, other := range others {
		if otherInfo, err := os.Stat(other); err == nil && os.SameFile(info, otherInfo) {
			return true
		}
	}
	return false
}

// isStream reports whether path is a device or a pipe, which a rename would destroy.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

func writeStream(path string, write func(io.Writer) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return failure(path, err)
	}
	return errors.Join(fill(f, path, write), f.Close())
}

func fill(f *os.File, path string, write func(io.Writer) error) error {
	w := bufio.NewWriterSize(f, 1<<16)
	err := write(w)
	if err == nil {
		err = w.Flush()
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == f.Name() {
		return failure(path, err)
	}
	return err
}

// failure names the user's path in place of the temporary one.
func failure(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkErr.Err
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}
