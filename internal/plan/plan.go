// Package plan holds what prepare decided for every node, and stores it in the prepared model.
package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
)

// Version is the format version of a stored plan.
const Version = 2

const metadataKey = "qtool.plan"

// Form is a way of writing a quantized model.
type Form string

// The forms.
const (
	QDQ       Form = "qdq"
	QOperator Form = "qoperator"
	FakeQuant Form = "fakequant"
)

// Workaround names a pass over the quantized graph that keeps one runtime from changing it as it loads.
type Workaround string

// The workarounds. Each is described where emit defines it.
const (
	ShieldFloatLayers  Workaround = "ort-shield-float-layers"
	ShieldWideProducts Workaround = "ort-shield-wide-products"
	ShieldPadding      Workaround = "ort-shield-padding"
	ShieldCaptures     Workaround = "ort-shield-captures"
	ShieldFromHTP      Workaround = "qnn-shield-float-layers"
	ShieldFusions      Workaround = "openvino-shield-fusions"
	KeepWeightsPlain   Workaround = "openvino-keep-weights-plain"
	UnshareCodes       Workaround = "tensorrt-unshare-codes"
)

// Plan says how each node of a prepared model is to be quantized, or why it is not.
type Plan struct {
	Version int    `json:"format"`
	Backend string `json:"backend"`
	// Forms are those that the target loads, its default first.
	Forms       []Form       `json:"formats"`
	Workarounds []Workaround `json:"workarounds,omitempty"`
	// Storage says that the target has the mode of that name.
	Storage bool `json:"storage,omitempty"`
	// Layers are in graph order, and every node is in exactly one.
	Layers []Layer `json:"layers"`
	// Boundary lists the model's inputs and outputs that become integers.
	Boundary []Boundary `json:"boundary,omitempty"`
	// Caches lists the key-value caches that become integers.
	Caches []Cache `json:"caches,omitempty"`
	// Remainder is nil where what is not quantized keeps its type.
	Remainder *Remainder `json:"remainder,omitempty"`
	// Observed lists the values that calibration must record.
	Observed []observe.Target `json:"observed"`
	// Clipping holds, by value, what clipping was found to cost the outputs.
	Clipping map[string]observe.ClippingWeights `json:"clipping,omitempty"`
	// Choice is nil unless layers were chosen by their effect on the outputs.
	Choice *Choice `json:"choice,omitempty"`
	// Learned holds the encodings that training gave to quantizers, which statistics then do not change.
	Learned []LearnedRange `json:"learned,omitempty"`
	// Warnings name the choices of the recipe that the backend cannot honour.
	Warnings []string `json:"warnings,omitempty"`
}

// Boundary is a model input or output that is wanted as integers.
type Boundary struct {
	Name       string     `json:"name"`
	Activation Activation `json:"activation"`
}

// LearnedRange is the encoding of a value's quantizer, and of all those that share it.
type LearnedRange struct {
	Name   string       `json:"name"`
	Format quant.Format `json:"format"`
	Params quant.Params `json:"params"`
}

// IsPrepared reports whether m carries a plan.
func IsPrepared(m *ir.Model) bool {
	_, ok := m.Meta(metadataKey)
	return ok
}

// Read returns the plan stored in m.
func Read(m *ir.Model) (*Plan, error) {
	stored, ok := m.Meta(metadataKey)
	if !ok {
		return nil, errors.New("this is not a prepared model; run qtool prepare on it first")
	}
	var head struct {
		Version int `json:"format"`
	}
	err := json.Unmarshal([]byte(stored), &head)
	if head.Version > Version {
		return nil, fmt.Errorf("the model was prepared in format %d, and this qtool reads format %d; use a newer qtool", head.Version, Version)
	}
	var p *Plan
	if err == nil {
		p, err = decode([]byte(stored), head.Version, m.NodesByName())
	}
	if want, sealed := m.Meta(sealKey); err == nil && sealed && want != seal(m, stored) {
		err = errors.New("one of them was edited after qtool prepare")
	}
	if err != nil {
		return nil, fmt.Errorf("the plan does not fit the model, so prepare it again: %w", err)
	}
	return p, nil
}

func decode(stored []byte, version int, nodes map[string]*ir.Node) (p *Plan, err error) {
	if version < 2 {
		p, err = readFormat1(stored, nodes)
	} else {
		err = json.Unmarshal(stored, &p)
	}
	if err != nil {
		return nil, err
	}
	return p, p.check(nodes)
}

// check catches a graph that was edited after prepare.
func (p *Plan) check(nodes map[string]*ir.Node) error {
	if len(p.Forms) == 0 {
		return errors.New("it names no format")
	}
	for _, c := range p.Caches {
		if n := nodes[c.Node]; n == nil || n.Input(opinfo.GroupPast+1) == nil || n.Output(2) == nil {
			return fmt.Errorf("the cache of %q is gone", c.Node)
		}
	}
	for i := range p.Layers {
		l := &p.Layers[i]
		if !slices.Contains(l.Nodes, l.Root) {
			return fmt.Errorf("the layer %q has no root", l.Name)
		}
		for _, name := range l.Nodes {
			if nodes[name] == nil {
				return fmt.Errorf("the node %q is gone", name)
			}
		}
		for _, o := range l.Operands {
			if nodes[o.Node] == nil || o.Role != BiasRole && o.Use(nodes).Value() == nil {
				return fmt.Errorf("input %d of %q is gone", o.Index, o.Node)
			}
		}
	}
	return nil
}

// Store writes the plan into m's metadata.
func (p *Plan) Store(m *ir.Model) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	m.SetMeta(metadataKey, string(data))
	m.SetMeta(sealKey, seal(m, string(data)))
	return nil
}

// Remove takes the plan out of m's metadata.
func Remove(m *ir.Model) {
	m.DeleteMeta(metadataKey)
	m.DeleteMeta(sealKey)
}
