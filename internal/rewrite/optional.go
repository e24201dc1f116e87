package rewrite

import (
	"slices"

	"qtool/internal/ir"
)

// optionalInputsIR is the first IR version in which an initializer need not be an input, so that listing it means something.
const optionalInputsIR = 4

// OptionalInputs divides the initializers that a caller may override into those that must stay so, and those that are
// taken for weights. Exporters can list every weight as an input, and nothing could then be quantized. So where the
// listed ones hold most of the bytes, only those with a free axis stay.
func OptionalInputs(m *ir.Model) (kept, frozen []*ir.Value) {
	if m.IRVersion < optionalInputsIR {
		return nil, nil
	}
	var fixedBytes, allBytes int
	for _, v := range m.Graph.Initializers() {
		allBytes += v.Const.StoredSize()
	}
	for _, v := range m.Graph.Inputs() {
		switch {
		case !v.IsConst():
		case slices.ContainsFunc(v.Type.Shape, func(d ir.Dim) bool { return d.Size < 0 }):
			kept = append(kept, v)
		default:
			frozen, fixedBytes = append(frozen, v), fixedBytes+v.Const.StoredSize()
		}
	}
	if 2*fixedBytes < allBytes {
		return append(kept, frozen...), nil
	}
	return kept, frozen
}

// KeepOptionalInputs hides from the other passes the values of the inputs that stay overridable.
func KeepOptionalInputs(c *Context) error {
	kept, _ := OptionalInputs(c.Model)
	for _, v := range kept {
		c.Model.Graph.MakeOptional(v)
	}
	return nil
}
