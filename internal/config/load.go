// Package config reads YAML files into tagged structs, strictly, with errors that give a place.
//
// Besides yaml, a field may have the tags enum (the allowed values, separated by commas) and doc (for the JSON
// Schema). A field of type Place receives the position of its struct.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"qtool/configs"
	"qtool/internal/text"
)

// Kind is one sort of file, such as "backend".
type Kind struct {
	Noun string
	// Format is the newest format version that this build reads.
	Format int
}

// Place is a position in a file.
type Place struct {
	File         string
	Line, Column int
}

// Errorf returns an error that starts with the place, if it has one.
func (p Place) Errorf(format string, args ...any) error {
	if p.File == "" {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s:%d:%d: %w", p.File, p.Line, p.Column, fmt.Errorf(format, args...))
}

// Shipped lists the embedded files of this kind by name.
func (k Kind) Shipped() []string {
	entries, _ := configs.Files.ReadDir(k.Noun + "s")
	var names []string
	for _, e := range entries {
		names = append(names, strings.TrimSuffix(e.Name(), ".yaml"))
	}
	slices.Sort(names)
	return names
}

// Load fills the struct that out points to from a shipped name or a file, and from the files that it extends.
func (k Kind) Load(nameOrFile string, out any) error {
	root, err := k.resolve(nameOrFile, Place{}, nil)
	if err != nil {
		return err
	}
	return decode(root, reflect.ValueOf(out).Elem(), "")
}

// Files returns the files that Load would read, as far as they can be followed.
func (k Kind) Files(nameOrFile string) (files []string) {
	for folder := "."; !slices.Contains(k.Shipped(), nameOrFile); {
		// Reading would use up a pipe.
		file := pathIn(folder, nameOrFile)
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || slices.Contains(files, file) {
			break
		}
		files = append(files, file)
		data, _ := os.ReadFile(file) // Load reports any failure
		root, err := parse(file, data)
		if err != nil || root.extended() == nil {
			break
		}
		nameOrFile, folder = root.extended().scalar.Value, filepath.Dir(file)
	}
	return files
}

// extended returns the name of what a file extends, or nil.
func (n *node) extended() *node {
	extends := n.get("extends")
	if extends == nil || extends.kind != yaml.ScalarNode || extends.isNull() {
		return nil
	}
	return extends
}

func pathIn(folder, file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(folder, file)
}

func (k Kind) resolve(nameOrFile string, from Place, extending []string) (*node, error) {
	file, data, err := k.read(nameOrFile, filepath.Dir(from.File))
	if err != nil {
		return nil, from.Errorf("%w", err)
	}
	if slices.Contains(extending, file) {
		return nil, from.Errorf("%s extends itself", file)
	}
	root, err := parse(file, data)
	if err != nil {
		return nil, err
	}
	if format := root.get("format"); format != nil {
		if v, err := strconv.Atoi(format.scalar.Value); err != nil || v < 1 || v > k.Format {
			return nil, format.Errorf("this qtool reads %s format %d, not %q", k.Noun, k.Format, format.scalar.Value)
		}
	}
	extends := root.extended()
	if extends == nil {
		return root, nil
	}
	base, err := k.resolve(extends.scalar.Value, extends.Place, append(extending, file))
	if err != nil {
		return nil, err
	}
	// These describe a file, so they are not inherited.
	base.fields = slices.DeleteFunc(base.fields, func(f field) bool { return f.key == "name" || f.key == "description" })
	return merge(base, root, true), nil
}

func (k Kind) read(nameOrFile, dir string) (file string, data []byte, err error) {
	if slices.Contains(k.Shipped(), nameOrFile) {
		data, err = configs.Files.ReadFile(k.Noun + "s/" + nameOrFile + ".yaml")
		return nameOrFile, data, err
	}
	file = pathIn(dir, nameOrFile)
	data, err = os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) && filepath.Ext(nameOrFile) == "" {
		err = fmt.Errorf("there is no %s or file named %q%s", k.Noun, nameOrFile, text.Suggest(nameOrFile, k.Shipped()))
	}
	return file, data, err
}

// merge lays over on base. Mappings merge key by key. A list at the top of a file grows, and an item there
// with the name of an earlier one merges into it. Anything else is replaced.
func merge(base, over *node, top bool) *node {
	if base.kind != yaml.MappingNode || over.kind != yaml.MappingNode {
		return over
	}
	out := *over
	out.fields = slices.Clone(base.fields)
	for _, f := range over.fields {
		i := slices.IndexFunc(out.fields, func(old field) bool { return old.key == f.key })
		switch {
		case i < 0:
			out.fields = append(out.fields, f)
		case top && out.fields[i].value.kind == yaml.SequenceNode && f.value.kind == yaml.SequenceNode:
			out.fields[i].value = mergeLists(out.fields[i].value, f.value)
		default:
			out.fields[i].value = merge(out.fields[i].value, f.value, false)
		}
	}
	return &out
}

func mergeLists(base, over *node) *node {
	if len(over.items) == 0 || over.items[0].kind != yaml.MappingNode {
		return over
	}
	out := *over
	out.items = slices.Clone(base.items)
	for _, item := range over.items {
		i := slices.IndexFunc(base.items, func(old *node) bool {
			a, b := old.get("name"), item.get("name")
			return a != nil && b != nil && a.scalar.Value == b.scalar.Value
		})
		if i < 0 {
			out.items = append(out.items, item)
		} else {
			out.items[i] = merge(out.items[i], item, false)
		}
	}
	return &out
}
