package dataset

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qtool/internal/onnxio"
)

// openFile opens a regular file. Its errors leave the path to the caller.
func openFile(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, withoutPath(err)
	}
	if !info.Mode().IsRegular() {
		return nil, 0, errors.New("not a regular file; data is read more than once, so save it to a file first")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, withoutPath(err)
	}
	var start [32]byte
	if n, _ := f.ReadAt(start[:], 0); onnxio.IsLFSPointer(start[:n]) {
		return nil, 0, errors.Join(errors.New("this is a Git LFS pointer; fetch the file with `git lfs pull`"), f.Close())
	}
	return f, info.Size(), nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// listFiles returns the files in and under a folder in natural order, without hidden ones. It follows links.
func listFiles(dir string, parents ...fs.FileInfo) ([]string, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(entries, func(a, b fs.DirEntry) int { return compareNatural(a.Name(), b.Name()) })
	var files []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case isHidden(entry.Name()):
		case entry.IsDir() || entry.Type()&fs.ModeSymlink != 0 && isDir(path):
			inner, err := listFiles(path, append(parents, info)...)
			if err != nil {
				return nil, err
			}
			files = append(files, inner...)
		default:
			files = append(files, path)
		}
	}
	return files, nil
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") || name == "__MACOSX" }

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// compareNatural orders runs of digits by their value, so that 2 comes before 10.
func compareNatural(a, b string) int {
	const digits = "0123456789"
	for a != "" && b != "" {
		restA, restB := strings.TrimLeft(a, digits), strings.TrimLeft(b, digits)
		if restA == a || restB == b {
			if a[0] != b[0] {
				return cmp.Compare(a[0], b[0])
			}
			a, b = a[1:], b[1:]
			continue
		}
		x, y := strings.TrimLeft(a[:len(a)-len(restA)], "0"), strings.TrimLeft(b[:len(b)-len(restB)], "0")
		if order := cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)); order != 0 {
			return order
		}
		a, b = restA, restB
	}
	return cmp.Compare(a, b)
}
