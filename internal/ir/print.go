package ir

import (
	"fmt"
	"strconv"
	"strings"
)

// String writes the type as in float32[batch,3,?].
func (t Type) String() string {
	if t.Shape == nil {
		return t.Elem.String()
	}
	dims := make([]string, len(t.Shape))
	for i, d := range t.Shape {
		switch {
		case d.Size >= 0:
			dims[i] = strconv.Itoa(d.Size)
		case d.Symbol != "":
			dims[i] = d.Symbol
		default:
			dims[i] = "?"
		}
	}
	return fmt.Sprintf("%s[%s]", t.Elem, strings.Join(dims, ","))
}

// String writes the graph as text, one node a line.
func (g *Graph) String() string {
	var b strings.Builder
	for _, v := range g.Feeds() {
		fmt.Fprintf(&b, "input %s %s\n", v.Name, v.Type)
	}
	for n := range g.Nodes() {
		fmt.Fprintf(&b, "%s = %s(%s)", list(n.outputs), n.FullOp(), list(n.inputs))
		for _, a := range n.Attrs {
			value := fmt.Sprint(a.Value)
			if strings.Contains(value, "\n") {
				value = "{" + strings.ReplaceAll("\n"+strings.TrimSpace(value), "\n", "\n  ") + "\n}"
			}
			fmt.Fprintf(&b, " %s=%s", a.Name, value)
		}
		b.WriteByte('\n')
	}
	fmt.Fprintf(&b, "output %s\n", list(g.outputs))
	return b.String()
}

func list(values []*Value) string {
	names := make([]string, len(values))
	for i, v := range values {
		if v != nil {
			names[i] = v.Name
		}
	}
	return strings.Join(names, ", ")
}
