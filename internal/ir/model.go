// Package ir is the in-memory form of an ONNX model: graphs whose values know their producer and their uses.
//
// A value that keeps its name keeps its meaning. A rewrite that changes what a value holds makes a new
// value, and records in Origin how it relates to the user's.
//
// The Extra fields hold the encoded parts of a message that qtool does not interpret. Only onnxio reads them.
package ir

import (
	"iter"
	"slices"
	"strconv"
)

// MicrosoftDomain holds ONNX Runtime's own operators.
const MicrosoftDomain = "com.microsoft"

// Model is a main graph with the operator sets and functions that it uses.
type Model struct {
	IRVersion int
	Opsets    Opsets
	Graph     *Graph
	Functions []*Function
	Metadata  []Entry
	Extra     []byte
}

// Entry is one key of a model's or node's metadata.
type Entry struct{ Key, Value string }

// Opset is the version at which a domain is imported. The default domain is always spelt "".
type Opset struct {
	Domain  string
	Version int
}

// Opsets lists the imported domains.
type Opsets []Opset

// Version returns the version of a domain, or 0 when it is not imported.
func (o Opsets) Version(domain string) int {
	for _, opset := range o {
		if opset.Domain == domain {
			return opset.Version
		}
	}
	return 0
}

// Set imports a domain at a version. It converts no node.
func (o *Opsets) Set(domain string, version int) {
	for i := range *o {
		if (*o)[i].Domain == domain {
			(*o)[i].Version = version
			return
		}
	}
	*o = append(*o, Opset{domain, version})
}

// Function is a model-local operator. Its attributes are reached through Attr.Ref.
type Function struct {
	Domain, Name, Overload string
	Opsets                 Opsets
	// AttrNames are the attributes without a default, and Defaults those with one.
	AttrNames []string
	Defaults  []Attr
	Body      *Graph
	Extra     []byte
}

// Function returns the local function that n calls, or nil.
func (m *Model) Function(n *Node) *Function {
	for _, f := range m.Functions {
		if f.Domain == n.Domain && f.Name == n.Op && f.Overload == n.Overload {
			return f
		}
	}
	return nil
}

// Meta returns the metadata stored under key.
func (m *Model) Meta(key string) (string, bool) {
	for _, e := range m.Metadata {
		if e.Key == key {
			return e.Value, true
		}
	}
	return "", false
}

// SetMeta stores value under key.
func (m *Model) SetMeta(key, value string) {
	m.DeleteMeta(key)
	m.Metadata = append(m.Metadata, Entry{key, value})
}

// DeleteMeta removes key from the metadata.
func (m *Model) DeleteMeta(key string) {
	m.Metadata = slices.DeleteFunc(m.Metadata, func(e Entry) bool { return e.Key == key })
}

// Nodes visits every node of the main graph and its subgraphs, a node before the graphs that it holds.
// The loop's body may edit the graph: see Graph.Nodes.
func (m *Model) Nodes() iter.Seq[*Node] { return m.Graph.Walk() }

// Graphs visits the main graph and then every subgraph.
func (m *Model) Graphs() iter.Seq[*Graph] {
	return func(yield func(*Graph) bool) {
		if !yield(m.Graph) {
			return
		}
		for n := range m.Nodes() {
			for _, g := range n.Subgraphs() {
				if !yield(g) {
					return
				}
			}
		}
	}
}

// Values visits every value of the main graph and its subgraphs.
func (m *Model) Values() iter.Seq[*Value] {
	return func(yield func(*Value) bool) {
		for g := range m.Graphs() {
			for v := range g.Values() {
				if !yield(v) {
					return
				}
			}
		}
	}
}

// ConstantBytes returns the size of all the initializers.
func (m *Model) ConstantBytes() (size int) {
	for v := range m.Values() {
		if v.IsConst() {
			size += len(v.Const.Bytes)
		}
	}
	return size
}

// NodesByName indexes the nodes. Names are unique after Identify.
func (m *Model) NodesByName() map[string]*Node {
	nodes := map[string]*Node{}
	for n := range m.Nodes() {
		nodes[n.Name] = n
	}
	return nodes
}

// ValuesByName indexes the values. Names are unique after Identify.
func (m *Model) ValuesByName() map[string]*Value {
	values := map[string]*Value{}
	for v := range m.Values() {
		values[v.Name] = v
	}
	return values
}

// Identify makes node and value names unique across all graphs, and gives each node without a Source
// its own, with its position as the debug handle. The same model always gets the same names.
func (m *Model) Identify() {
	names := NewNames(m)
	nodes, values := map[string]bool{"": true}, map[string]bool{}
	handle := 0
	for n := range m.Nodes() {
		if nodes[n.Name] {
			base := n.Name
			if base == "" {
				base = n.Op
			}
			n.Name = names.Fresh(base + "_" + strconv.Itoa(handle))
		}
		nodes[n.Name] = true
		if len(n.Sources) == 0 {
			n.Sources = []Source{{Handle: handle, Name: n.Name, Op: n.Op}}
		}
		handle++
	}
	for v := range m.Values() {
		if values[v.Name] {
			v.Name = names.Fresh(v.Name)
		}
		values[v.Name] = true
	}
}
