package ir

import "strconv"

// Names issues node and value names that a model does not use yet.
type Names struct {
	// next holds every name taken, with the last suffix tried for it.
	next map[string]int
}

// NewNames notes every name in m.
func NewNames(m *Model) *Names {
	names := &Names{next: map[string]int{}}
	for n := range m.Nodes() {
		names.next[n.Name] = 0
	}
	for v := range m.Values() {
		names.next[v.Name] = 0
	}
	return names
}

// Fresh returns base if it is free, and otherwise base with a number.
func (n *Names) Fresh(base string) string {
	name := base
	for {
		if _, taken := n.next[name]; !taken {
			n.next[name] = 0
			return name
		}
		n.next[base]++
		name = base + "_" + strconv.Itoa(n.next[base])
	}
}

// Value returns a new value with a fresh name.
func (n *Names) Value(base string) *Value { return &Value{Name: n.Fresh(base)} }
