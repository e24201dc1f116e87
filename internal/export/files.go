package export

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// listFiles returns the files below root. Links are followed, since a Hugging Face cache holds nothing else.
// Hidden folders are left out: Git and the download clients keep their records there.
func listFiles(root string) ([]string, error) {
	var files []string
	var visit func(relative string, above []fs.FileInfo) error
	visit = func(relative string, above []fs.FileInfo) error {
		path := filepath.Join(root, relative)
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return explainLink(path, err)
		case info.Mode().IsRegular() && above != nil:
			files = append(files, relative)
			return nil
		case !info.IsDir():
			return fmt.Errorf("%s is not a file or folder of an export", path)
		case above != nil && strings.HasPrefix(info.Name(), "."):
			return nil
		case slices.ContainsFunc(above, func(other fs.FileInfo) bool { return os.SameFile(info, other) }):
			return fmt.Errorf("%s is a link to a folder that holds it", path)
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := visit(filepath.Join(relative, entry.Name()), append(above, info)); err != nil {
				return err
			}
		}
		return nil
	}
	err := visit("", nil)
	return files, err
}

func explainLink(path string, err error) error {
	if target, notLink := os.Readlink(path); notLink == nil {
		return fmt.Errorf("%s is a link to %s, which cannot be opened", path, target)
	}
	return err
}
