package ir

import "slices"

// Attr is a node's attribute. Value is an int64, float32, string, *tensor.Tensor or *Graph, or a slice of
// one of those, or a *Sparse; it is nil for a reference, and for kinds that live in Extra alone.
type Attr struct {
	Name  string
	Value any
	// Ref names the attribute of the enclosing function that this one stands for.
	Ref   string
	Extra []byte
	// TensorExtra holds the uninterpreted parts of each tensor in Value.
	TensorExtra [][]byte
}

// Int returns an integer attribute.
func Int(name string, value int) Attr { return Attr{Name: name, Value: int64(value)} }

// Float returns a float attribute.
func Float(name string, value float32) Attr { return Attr{Name: name, Value: value} }

// String returns a string attribute.
func String(name, value string) Attr { return Attr{Name: name, Value: value} }

// Ints returns an attribute that is a list of integers.
func Ints(name string, values ...int) Attr {
	list := make([]int64, len(values))
	for i, v := range values {
		list[i] = int64(v)
	}
	return Attr{Name: name, Value: list}
}

// Attr returns the named attribute, or nil.
func (n *Node) Attr(name string) *Attr {
	for i := range n.Attrs {
		if n.Attrs[i].Name == name {
			return &n.Attrs[i]
		}
	}
	return nil
}

// AttrOr returns the named attribute's value, or fallback when n has none of that type.
func AttrOr[T any](n *Node, name string, fallback T) T {
	if a := n.Attr(name); a != nil {
		if v, ok := a.Value.(T); ok {
			return v
		}
	}
	return fallback
}

// Int returns an integer attribute, or fallback.
func (n *Node) Int(name string, fallback int) int { return int(AttrOr(n, name, int64(fallback))) }

// Float returns a float attribute, or fallback.
func (n *Node) Float(name string, fallback float32) float32 { return AttrOr(n, name, fallback) }

// Text returns a string attribute, or fallback.
func (n *Node) Text(name, fallback string) string { return AttrOr(n, name, fallback) }

// Ints returns a copy of an attribute that is a list of integers, or nil.
func (n *Node) Ints(name string) []int {
	var list []int
	for _, v := range AttrOr[[]int64](n, name, nil) {
		list = append(list, int(v))
	}
	return list
}

// SetAttr adds an attribute, or replaces the one of that name.
func (n *Node) SetAttr(a Attr) {
	if old := n.Attr(a.Name); old != nil {
		*old = a
		return
	}
	n.Attrs = append(n.Attrs, a)
}

// DeleteAttrs removes the named attributes.
func (n *Node) DeleteAttrs(names ...string) {
	n.Attrs = slices.DeleteFunc(n.Attrs, func(a Attr) bool { return slices.Contains(names, a.Name) })
}
