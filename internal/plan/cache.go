package plan

import (
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Cache is the key-value cache of a GroupQueryAttention, as integers.
type Cache struct {
	Node string       `json:"node"`
	Type tensor.DType `json:"type"`
	// Params are those of the keys and of the values.
	Params [2]quant.Params `json:"params"`
}
