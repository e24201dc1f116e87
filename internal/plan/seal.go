package plan

import (
	"fmt"
	"hash/crc32"
	"io"

	"qtool/internal/ir"
)

// sealKey holds a checksum that ties a stored plan to its graph. Other tools keep metadata when they edit a model.
const sealKey = "qtool.seal"

// seal covers the plan and what it was decided from: the nodes, their connections and settings, and the form of their
// constants. It leaves out what saving again may change, such as the order of nodes.
func seal(m *ir.Model, stored string) string {
	sum, h := crc32.ChecksumIEEE([]byte(stored)), crc32.NewIEEE()
	for n := range m.Nodes() {
		h.Reset()
		describe(h, n)
		sum += h.Sum32()
	}
	return fmt.Sprintf("%08x", sum)
}

func describe(w io.Writer, n *ir.Node) {
	write := func(parts ...any) { _, _ = fmt.Fprintln(w, parts...) }
	write(n.Op, n.Name)
	for i, v := range n.Inputs() {
		if v.IsConst() {
			write(i, int(v.Const.Type), v.Const.Shape)
		} else if v != nil && v.Default != nil {
			write(i, int(v.Default.Type), v.Default.Shape) // as it will be loaded
		} else if v != nil {
			write(i, v.Name)
		}
	}
	for i, v := range n.Outputs() {
		if v != nil {
			write(i, v.Name, v.IsOutput())
		}
	}
	for _, a := range n.Attrs {
		switch a.Value.(type) {
		case int64, []int64, string:
			write(a.Name, a.Value)
		}
	}
}
