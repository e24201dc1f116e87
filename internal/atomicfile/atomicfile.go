// Package atomicfile writes files that appear whole or not at all.
package atomicfile

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Write stores what write produces at path. An earlier file there survives any failure. A link is written through.
func Write(path string, write func(io.Writer) error) error {
	if IsStream(path) {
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
	f, err := os.OpenFile(TempName(Target(path)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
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
	if err := os.Rename(temp, Target(path)); err != nil {
		_ = os.Remove(temp)
		return failure(path, err)
	}
	return nil
}

// TempName returns an unused hidden path in path's folder.
func TempName(path string) string {
	return filepath.Join(filepath.Dir(path), ".qtool-"+rand.Text()[:12]+".tmp")
}

// Target returns the absolute path that a write to path ends at, through any links. The file need not exist.
func Target(path string) string {
	const mostLinks = 40 // as in Linux
	for range mostLinks {
		// The folder is not cleaned first, since ".." after a link leads elsewhere.
		folder, name := filepath.Split(path)
		if resolved, err := filepath.EvalSymlinks(cmp.Or(folder, ".")); err == nil {
			path = filepath.Join(resolved, name)
		}
		next, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(next) {
			next = filepath.Dir(path) + string(filepath.Separator) + next
		}
		path = next
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// ScratchFolder returns where there must be room for what is on its way to path.
func ScratchFolder(path string) string {
	if IsStream(path) {
		return os.TempDir()
	}
	return filepath.Dir(path)
}

// CheckWritable tells early whether Write would fail.
func CheckWritable(path string) error {
	if path == "" {
		return errors.New("the output path is empty")
	}
	info, err := os.Stat(path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return failure(path, err)
	case err == nil && info.IsDir() || os.IsPathSeparator(path[len(path)-1]):
		return fmt.Errorf("cannot write %s: it is a folder", path)
	case IsStream(path):
		return nil
	}
	temp, err := Stage(path, func(io.Writer) error { return nil })
	if err != nil {
		return err
	}
	return os.Remove(temp)
}

// IsOneOf reports whether path leads to the same file as any of others, by whatever name. The file need not exist.
func IsOneOf(path string, others []string) bool {
	info, err := os.Stat(path)
	if err != nil {
		target := Target(path)
		return slices.ContainsFunc(others, func(other string) bool { return Target(other) == target })
	}
	return slices.ContainsFunc(others, func(other string) bool {
		otherInfo, err := os.Stat(other)
		return err == nil && os.SameFile(info, otherInfo)
	})
}

// IsStdout reports whether path leads to the file or pipe that is the process's standard output.
func IsStdout(path string) bool {
	info, err := os.Stat(path)
	out, outErr := os.Stdout.Stat()
	return err == nil && outErr == nil && os.SameFile(info, out) && info.Mode()&fs.ModeCharDevice == 0
}

// IsStream reports whether path is a device, a pipe or standard output, which a rename would destroy.
func IsStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir() || IsStdout(path)
}

func writeStream(path string, write func(io.Writer) error) error {
	if IsStdout(path) {
		return fill(os.Stdout, path, write)
	}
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
