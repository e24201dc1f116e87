package config

import (
	"encoding"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"qtool/internal/text"
)

// Shorthand is a struct that may be written as the value of one of its keys alone.
type Shorthand interface{ ShorthandKey() string }

// keys returns a struct's fields by their YAML key, those of inlined structs included.
func keys(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, f := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); key != "" && key != "-" {
			fields[key] = f
		}
	}
	return fields
}

// isScalar reports whether values of t are written as one word or number.
func isScalar(t reflect.Type) bool {
	k := t.Kind()
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		k != reflect.Struct && k != reflect.Slice && k != reflect.Map && k != reflect.Pointer
}

func decode(n *node, v reflect.Value, enum string) error {
	switch t := v.Type(); {
	case n.isNull():
		return nil
	case isScalar(t):
		return decodeScalar(n, v, enum)
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		return decode(n, v.Elem(), enum)
	case t.Kind() == reflect.Slice:
		return decodeList(n, v, enum)
	}
	if s, ok := v.Interface().(Shorthand); ok && n.kind != yaml.MappingNode {
		n = &node{Place: n.Place, kind: yaml.MappingNode, fields: []field{{n.Place, s.ShorthandKey(), n}}}
	}
	if n.kind != yaml.MappingNode {
		return n.Errorf("expected keys with values here")
	}
	if v.Kind() == reflect.Map {
		return decodeMap(n, v, enum)
	}
	return decodeStruct(n, v)
}

func decodeScalar(n *node, v reflect.Value, enum string) error {
	if n.kind != yaml.ScalarNode {
		return n.Errorf("expected a single value here")
	}
	word := n.scalar.Value
	if allowed := strings.Split(enum, ","); enum != "" && !slices.Contains(allowed, word) {
		return n.Errorf("%q is not one of %s%s", word, strings.Join(allowed, ", "), text.Suggest(word, allowed))
	}
	if u, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if err := u.UnmarshalText([]byte(word)); err != nil {
			return n.Errorf("%w", err)
		}
		return nil
	}
	// The library would cut 1.5 down to 1.
	if n.scalar.Decode(v.Addr().Interface()) != nil || v.CanInt() && n.scalar.ShortTag() == "!!float" {
		found := strconv.Quote(word)
		if n.scalar.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
			found += " in quotes"
		}
		return n.Errorf("expected a value of type %s, found %s", jsonType(v.Type()), found)
	}
	return nil
}

// decodeList also takes a single item for a list of one.
func decodeList(n *node, v reflect.Value, enum string) error {
	items := n.items
	if n.kind != yaml.SequenceNode {
		items = []*node{n}
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		if item.isNull() {
			return item.Errorf("this item of the list is empty")
		}
		if err := decode(item, v.Index(i), enum); err != nil {
			return err
		}
	}
	return nil
}

func decodeMap(n *node, v reflect.Value, enum string) error {
	v.Set(reflect.MakeMap(v.Type()))
	for _, f := range n.fields {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		word := &node{Place: f.Place, kind: yaml.ScalarNode, scalar: &yaml.Node{Kind: yaml.ScalarNode, Value: f.key}}
		if err := decodeScalar(word, key, ""); err != nil {
			return err
		}
		if err := decode(f.value, value, enum); err != nil {
			return err
		}
		v.SetMapIndex(key, value)
	}
	return nil
}

func decodeStruct(n *node, v reflect.Value) error {
	if place := v.FieldByName("Place"); place.IsValid() {
		place.Set(reflect.ValueOf(n.Place))
	}
	known := keys(v.Type())
	for _, f := range n.fields {
		target, ok := known[f.key]
		if !ok {
			return f.Errorf("unknown key %q%s", f.key, text.Suggest(f.key, slices.Collect(maps.Keys(known))))
		}
		if err := decode(f.value, v.FieldByIndex(target.Index), target.Tag.Get("enum")); err != nil {
			return err
		}
	}
	return nil
}
