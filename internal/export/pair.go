package export

import (
	"fmt"
	"path/filepath"
	"slices"
)

// Pair is a model of a reference folder, with the path of its counterpart.
type Pair struct {
	Model
	Candidate string
}

// Pairs finds the counterpart of each of f's models in the folder at candidate. If that is a file, it finds the one
// model that the file stands for.
func (f *Folder) Pairs(candidate string) ([]Pair, error) {
	if !IsFolder(candidate) {
		m, found := f.counterpart(candidate)
		if len(f.Models) == 1 {
			m, found = f.Models[0], true
		}
		if !found {
			return nil, fmt.Errorf("the name of %s does not say which model of %s it stands for; name that model's file", candidate, f.Root)
		}
		return []Pair{{m, candidate}}, nil
	}
	other, err := Open(candidate)
	if err != nil {
		return nil, err
	}
	var pairs []Pair
	for _, m := range f.Models {
		twin, found := other.counterpart(m.Path)
		if !found && m.Role != Lone {
			twin, found = other.Find(m.Role)
		}
		if !found && len(f.Models) == 1 && len(other.Models) == 1 {
			twin, found = other.Models[0], true
		}
		if found {
			pairs = append(pairs, Pair{m, other.Path(twin)})
		} else if !other.mergesOrSplits(m.Role) {
			return nil, fmt.Errorf("%s has nothing to set beside %s", candidate, f.Path(m))
		}
	}
	if pairs == nil {
		return nil, fmt.Errorf("%s and %s have no model in common", f.Root, candidate)
	}
	return pairs, nil
}

// counterpart finds a model by its path, or else by its name less any variant's suffix.
func (f *Folder) counterpart(path string) (Model, bool) {
	plain := func(path string) string { return originalOf(filepath.Base(path), nil) }
	for _, matches := range []func(Model) bool{
		func(m Model) bool { return m.Path == path },
		func(m Model) bool { return plain(m.Path) == plain(path) },
	} {
		if found := slices.DeleteFunc(slices.Clone(f.Models), func(m Model) bool { return !matches(m) }); len(found) == 1 {
			return found[0], true
		}
	}
	return Model{}, false
}

// mergesOrSplits reports whether f has a decoder of another form than role. Users delete the forms that they do not load.
func (f *Folder) mergesOrSplits(role Role) bool {
	return role.IsDecoder() && slices.ContainsFunc(f.Models, func(m Model) bool { return m.Role.IsDecoder() })
}
