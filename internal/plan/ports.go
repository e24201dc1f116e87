package plan

import (
	"encoding/json"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

const (
	portsKey     = "qtool.ports"
	portsVersion = 1
)

// Port is an input or output of a quantized model that holds integers.
type Port struct {
	Name  string       `json:"name"`
	Input bool         `json:"input"`
	Type  tensor.DType `json:"type"`
	quant.Params
}

type storedPorts struct {
	Version int    `json:"format"`
	Ports   []Port `json:"ports"`
}

// StorePorts writes the ports, if there are any, into m's metadata, where an application can find their scales.
func StorePorts(m *ir.Model, ports []Port) error {
	if len(ports) == 0 {
		return nil
	}
	data, err := json.Marshal(storedPorts{portsVersion, ports})
	m.SetMeta(portsKey, string(data))
	return err
}

// FloatPorts gives a model with integer ports the inputs and outputs of its float model back, behind a Q or DQ each.
func FloatPorts(m *ir.Model) error {
	text, ok := m.Meta(portsKey)
	if !ok {
		return nil
	}
	var stored storedPorts
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return fmt.Errorf("metadata %s is damaged: %w", portsKey, err)
	}
	if stored.Version > portsVersion {
		return fmt.Errorf("metadata %s has format %d, and this qtool reads format %d", portsKey, stored.Version, portsVersion)
	}
	m.DeleteMeta(portsKey)
	g, names := m.Graph, ir.NewNames(m)
	inputs, outputs := slices.Clone(g.Inputs()), slices.Clone(g.Outputs())
	for _, port := range stored.Ports {
		list := outputs
		if port.Input {
			list = inputs
		}
		i := slices.IndexFunc(list, func(v *ir.Value) bool { return v.Name == port.Name && v.Type.Elem == port.Type })
		if i < 0 || !port.Type.IsInteger() {
			return fmt.Errorf("metadata %s names the %s port %q, which the model lacks", portsKey, port.Type, port.Name)
		}
		list[i] = port.addFloatSide(g, names, list[i])
	}
	g.SetInputs(inputs...)
	g.SetOutputs(outputs...)
	return nil
}

// addFloatSide returns a float value that takes over the port's name.
func (p Port) addFloatSide(g *ir.Graph, names *ir.Names, integers *ir.Value) *ir.Value {
	float := &ir.Value{Name: p.Name, Type: ir.Type{Elem: tensor.Float32, Shape: integers.Type.Shape}}
	integers.Name = names.Fresh(p.Name + "_quantized")
	scale := g.AddInitializer(names.Value(p.Name+"_scale"), tensor.Scalar(p.Scale))
	zero := g.AddInitializer(names.Value(p.Name+"_zero_point"), tensor.Cast(tensor.Scalar(p.Zero), p.Type))
	if p.Input {
		g.InsertAfter(nil, ir.NewNode(names.Fresh(p.Name+"_QuantizeLinear"), "QuantizeLinear", []*ir.Value{float, scale, zero}, []*ir.Value{integers}))
	} else {
		g.Append(ir.NewNode(names.Fresh(p.Name+"_DequantizeLinear"), "DequantizeLinear", []*ir.Value{integers, scale, zero}, []*ir.Value{float}))
	}
	return float
}
