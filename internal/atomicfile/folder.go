package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Folder is a folder that is being filled under a hidden name.
type Folder struct {
	// Staged is where its files go until Commit.
	Staged string

	path, target string
	replaceable  func(name string) bool
}

// StageFolder starts a folder that will be at path. One that is there already will be replaced whole, so each file in
// it must be replaceable, by its path from there. The caller defers Discard.
func StageFolder(path string, replaceable func(name string) bool) (*Folder, error) {
	f := &Folder{path: path, target: Target(filepath.Clean(path)), replaceable: replaceable}
	if err := f.checkReplaceable(); err != nil {
		return nil, err
	}
	f.Staged = TempName(f.target)
	if err := os.Mkdir(f.Staged, 0o777); err != nil {
		return nil, failure(path, err)
	}
	if err := f.checkMovable(); err != nil {
		return nil, errors.Join(err, f.Discard())
	}
	return f, nil
}

func (f *Folder) checkReplaceable() error {
	info, err := os.Stat(f.target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return failure(f.path, err)
	case !info.IsDir():
		return fmt.Errorf("cannot write the folder %s: it is a file", f.path)
	case Contains(f.target, "."):
		return fmt.Errorf("cannot replace %s: the command runs in it; name a new folder", f.path)
	}
	return fs.WalkDir(os.DirFS(f.target), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return failure(f.path, err)
		}
		if !entry.IsDir() && !f.replaceable(filepath.FromSlash(name)) {
			return fmt.Errorf("cannot replace %s: it holds %s, which would be lost; name a new folder", f.path, name)
		}
		return nil
	})
}

// checkMovable finds out early if the target is a mount point, such as a container's volume, which no rename replaces.
func (f *Folder) checkMovable() error {
	if _, err := os.Stat(f.target); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	inside := filepath.Join(f.target, filepath.Base(f.Staged))
	if err := os.Rename(f.Staged, inside); err != nil {
		return fmt.Errorf("%w; name a new folder inside it", failure(f.path, err))
	}
	return os.Rename(inside, f.Staged)
}

// Commit puts the folder in its place. An earlier one there survives any failure.
func (f *Folder) Commit() error {
	if err := f.checkReplaceable(); err != nil {
		return err
	}
	earlier := TempName(f.target)
	if old, err := os.Stat(f.target); err == nil {
		_ = os.Chmod(f.Staged, old.Mode().Perm()) // some file systems have no permissions
		if err := os.Rename(f.target, earlier); err != nil {
			return failure(f.path, err)
		}
	}
	if err := os.Rename(f.Staged, f.target); err != nil {
		_ = os.Rename(earlier, f.target) // there may have been none
		return failure(f.path, err)
	}
	return os.RemoveAll(earlier)
}

// Discard removes what has not been committed.
func (f *Folder) Discard() error { return os.RemoveAll(f.Staged) }

// Contains reports whether path leads to folder or into it, through any links. Neither need exist.
func Contains(folder, path string) bool {
	relative, err := filepath.Rel(Target(filepath.Clean(folder)), Target(filepath.Clean(path)))
	return err == nil && filepath.IsLocal(relative)
}
