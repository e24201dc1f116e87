package plan

import "qtool/internal/tensor"

// Remainder says how whatever is not quantized gets 16 bits.
type Remainder struct {
	Type tensor.DType `json:"type"`
	// Inputs and Outputs give the model's own the type too.
	Inputs  bool `json:"inputs,omitempty"`
	Outputs bool `json:"outputs,omitempty"`
	// Quantizers says that the target takes Q/DQ of activations in the type.
	Quantizers bool `json:"quantizers,omitempty"`
	// Wide lists the nodes that stay float32 although they have a form in 16 bits.
	Wide []WideNode `json:"wide,omitempty"`
	// WideShare is their part of the constants' bytes.
	WideShare float64 `json:"wide_share,omitempty"`
	// SQNR is that of the float model in these types alone, on so many samples. There are none if it was not run.
	SQNR    float64 `json:"sqnr_db,omitempty"`
	Samples int     `json:"samples,omitempty"`
}

// WideNode is a node of the prepared model that stays float32. Name and Op are those in the user's model.
type WideNode struct {
	Node   string `json:"node"`
	Name   string `json:"name"`
	Op     string `json:"op"`
	Reason string `json:"reason"`
}
