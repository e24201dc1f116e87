package plan

import (
	"encoding/json"

	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/qdq"
	"qtool/internal/quant"
)

// The first format of a plan gave a layer one weight and one bias, each in a field of its own.
type (
	planV1 struct {
		Backend     string           `json:"backend"`
		Forms       []Form           `json:"formats"`
		ShieldFloat bool             `json:"shield_float"`
		Layers      []layerV1        `json:"layers"`
		Boundary    []boundaryV1     `json:"boundary"`
		Observed    []observe.Target `json:"observed"`
		Warnings    []string         `json:"warnings"`
	}
	layerV1 struct {
		Layer
		Activation activationV1 `json:"activation"`
		Inputs     []Input      `json:"inputs"`
		Constants  quant.Format `json:"constants"`
		Weight     *weightV1    `json:"weight"`
		Bias       *biasV1      `json:"bias"`
	}
	activationV1 struct {
		Activation
		Scheme quant.Format `json:"scheme"`
	}
	weightV1 struct {
		Input
		WeightOptions
		Format     quant.Format `json:"scheme"`
		PerChannel bool         `json:"per_channel"`
		Block      int          `json:"block"`
	}
	biasV1 struct {
		Input
		BiasOptions
		Integer bool `json:"integer"`
	}
	boundaryV1 struct {
		Name       string       `json:"name"`
		Activation activationV1 `json:"activation"`
	}
)

// readFormat1 needs the model's nodes, because that format left roles and axes to be found from them.
func readFormat1(stored []byte, nodes map[string]*ir.Node) (*Plan, error) {
	var old planV1
	if err := json.Unmarshal(stored, &old); err != nil {
		return nil, err
	}
	p := &Plan{Version: Version, Backend: old.Backend, Forms: old.Forms, Observed: old.Observed, Warnings: old.Warnings}
	if old.ShieldFloat {
		p.Workarounds = []Workaround{ShieldFloatLayers}
	}
	for _, l := range old.Layers {
		p.Layers = append(p.Layers, l.upgrade(nodes))
	}
	for _, end := range old.Boundary {
		p.Boundary = append(p.Boundary, Boundary{Name: end.Name, Activation: end.Activation.upgrade()})
	}
	return p, nil
}

func (a activationV1) upgrade() Activation {
	a.Format = a.Scheme
	return a.Activation
}

// upgrade leaves the inputs that the model lacks for Plan.check to report.
func (old layerV1) upgrade(nodes map[string]*ir.Node) Layer {
	l := old.Layer
	l.Activation = old.Activation.upgrade()
	for _, in := range old.Inputs {
		o := Operand{Input: in, Role: ActivationRole, Scheme: l.Activation.Format.PerTensor()}
		if in.Use(nodes).Value().IsConst() {
			o.Role, o.Scheme = ConstantRole, old.Constants.PerTensor()
		}
		l.Operands = append(l.Operands, o)
	}
	if w := old.Weight; w != nil {
		l.Operands = append(l.Operands, Operand{Input: w.Input, Role: WeightRole, Scheme: w.scheme(nodes), WeightOptions: w.WeightOptions})
	}
	if b := old.Bias; b != nil {
		l.Operands = append(l.Operands, BiasOperand(b.Input, b.Integer, b.BiasOptions))
	}
	return l
}

func (w *weightV1) scheme(nodes map[string]*ir.Node) quant.Scheme {
	use := w.Use(nodes)
	switch {
	case qdq.Stored(use.Value()) == nil || !w.PerChannel:
		return w.Format.PerTensor()
	case w.Block > 0:
		return WeightScheme(w.Format, quant.PerBlock, w.Block, LayoutOf(use))
	}
	return WeightScheme(w.Format, quant.PerChannel, 0, LayoutOf(use))
}
