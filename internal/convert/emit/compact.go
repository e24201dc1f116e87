package emit

import (
	"bytes"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// leastNarrowedBytes pays a few times over for a Cast.
const leastNarrowedBytes = 2048

// compact takes back the room that rewriting added to the constants.
func (w *writer) compact() {
	c := &rewrite.Context{Model: w.model, Names: w.names}
	rewrite.StoreOnce(c, w.pinned)
	w.model.Graph.Prune()
	if w.Plan.Storage && w.Plan.Remainder == nil {
		w.narrowHalves(c)
		w.model.Graph.Prune()
	}
}

// narrowHalves stores the constants of a widened half-precision model that stayed float as halves again.
func (w *writer) narrowHalves(c *rewrite.Context) {
	ports := slices.Concat(w.model.Graph.Feeds(), w.model.Graph.Outputs())
	i := slices.IndexFunc(ports, func(v *ir.Value) bool { return v.Type.Elem.IsHalf() })
	if i < 0 {
		return
	}
	for _, v := range slices.Collect(w.model.Values()) {
		if !v.IsConst() || v.Const.Type != tensor.Float32 || len(v.Const.Bytes) < leastNarrowedBytes || w.pinned[v] || v.IsOutput() {
			continue
		}
		half := tensor.Cast(v.Const, ports[i].Type.Elem)
		if bytes.Equal(tensor.Cast(half, tensor.Float32).Bytes, v.Const.Bytes) {
			c.Derive(v, "Cast", []*ir.Value{w.constant(v.Graph(), v.Name+"_half", half)}, ir.Int("to", int(tensor.Float32)))
		}
	}
}
