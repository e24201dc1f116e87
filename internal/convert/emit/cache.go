package emit

import (
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// writeCaches has each GroupQueryAttention of the plan take and give its cache as integers, and returns those ports.
func (w *writer) writeCaches() (ports []plan.Port) {
	nodes := w.model.NodesByName()
	for _, c := range w.Plan.Caches {
		n := nodes[c.Node]
		n.SetAttr(ir.Int("kv_cache_bit_width", c.Type.Bits()))
		for i, role := range []string{"k", "v"} {
			n.SetAttr(ir.String(role+"_quant_type", "PER_TENSOR"))
			n.SetInput(opinfo.GroupScales+i, w.constant(n.Graph(), n.Name+"_"+role+"_scale", tensor.Vector(c.Params[i].Scale)))
			past, present := n.Input(opinfo.GroupPast+i), n.Output(1+i)
			past.Type.Elem, present.Type.Elem = c.Type, c.Type
			ports = append(ports, plan.Port{Name: past.Name, Input: true, Type: c.Type, Params: c.Params[i]},
				plan.Port{Name: present.Name, Type: c.Type, Params: c.Params[i]})
		}
	}
	return ports
}
