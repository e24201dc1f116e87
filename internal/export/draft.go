package export

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qtool/internal/atomicfile"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
)

// Draft is a copy of an export with its models replaced. It appears whole at Commit, or not at all.
type Draft struct {
	source *Folder
	staged *atomicfile.Folder
	// copied are the files that stay as they are.
	copied []string
	// dataFiles holds the external data files of each model.
	dataFiles map[Model][]string
}

// NewDraft starts a copy of f that will be at path. It may replace an earlier copy. The caller defers Discard.
func (f *Folder) NewDraft(path string) (d *Draft, err error) {
	if atomicfile.Contains(f.Root, path) {
		return nil, fmt.Errorf("cannot write %s: it is the input folder, or lies in it", path)
	}
	d = &Draft{source: f, dataFiles: map[Model][]string{}}
	replaced := map[string]bool{}
	for _, m := range f.Models {
		d.dataFiles[m] = f.dataFilesOf(m.Path)
		replaced[m.Path] = true
		for _, name := range d.dataFiles[m] {
			replaced[name] = true
		}
	}
	for _, variant := range f.Variants {
		for _, name := range f.dataFilesOf(variant) {
			replaced[name] = false
		}
	}
	d.copied = slices.DeleteFunc(slices.Clone(f.Files), func(name string) bool { return replaced[name] })
	if d.staged, err = atomicfile.StageFolder(path, f.mayBeInCopy); err != nil {
		return nil, err
	}
	return d, nil
}

// dataFilesOf returns none for a file that cannot be loaded: a variant is copied whatever it holds, and a model's
// fault is reported by whoever opens it.
func (f *Folder) dataFilesOf(model string) (names []string) {
	file, err := onnxio.Load(filepath.Join(f.Root, model))
	if err != nil {
		return nil
	}
	for _, path := range file.Paths[1:] {
		if name, err := filepath.Rel(f.Root, path); err == nil {
			names = append(names, name)
		}
	}
	_ = file.Close() // nothing was written
	return names
}

func (f *Folder) mayBeInCopy(name string) bool {
	return slices.Contains(f.Files, name) || slices.ContainsFunc(f.Models, func(m Model) bool {
		return name == RecipeBeside(m.Path) || strings.HasPrefix(name, m.Path) && filepath.Ext(name) == ".data"
	})
}

// Root returns where the copy is until Commit.
func (d *Draft) Root() string { return d.staged.Staged }

// place returns where a file of the copy is until Commit, and makes the folder for it.
func (d *Draft) place(name string) (string, error) {
	path := filepath.Join(d.Root(), name)
	return path, os.MkdirAll(filepath.Dir(path), 0o777)
}

// Save stores graph in the place of m, and returns its size. Weights that were in a file beside m go to one of the
// same name, which Transformers.js depends on. external asks for such a file in any case.
func (d *Draft) Save(m Model, graph *ir.Model, external bool) (int64, error) {
	path, err := d.place(m.Path)
	if err != nil {
		return 0, err
	}
	opts := onnxio.SaveOptions{External: external || d.dataFiles[m] != nil}
	if names := d.dataFiles[m]; len(names) == 1 && filepath.Dir(names[0]) == filepath.Dir(m.Path) && !d.isShared(names[0], m) {
		opts.DataName = filepath.Base(names[0])
	}
	for _, name := range d.copied {
		opts.Protect = append(opts.Protect, filepath.Join(d.Root(), name))
	}
	return onnxio.Save(graph, path, opts)
}

func (d *Draft) isShared(dataFile string, m Model) bool {
	return slices.ContainsFunc(d.source.Models, func(other Model) bool {
		return other != m && slices.Contains(d.dataFiles[other], dataFile)
	})
}

// Commit copies the other files, but for any that has been written since, and puts the folder in its place.
// It returns how many it copied.
func (d *Draft) Commit(ctx context.Context) (copied int, err error) {
	for _, name := range d.copied {
		path, err := d.place(name)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return 0, err
		}
		if _, err := os.Stat(path); err == nil {
			continue
		}
		if err := copyFile(filepath.Join(d.source.Root, name), path); err != nil {
			return 0, err
		}
		copied++
	}
	return copied, d.staged.Commit()
}

// Discard removes what has not been committed.
func (d *Draft) Discard() error { return d.staged.Discard() }

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	err = atomicfile.Write(to, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
	return errors.Join(err, source.Close())
}
