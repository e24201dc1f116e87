// Package backend describes what a target can run, and matches its patterns against a graph.
package backend

import (
	"cmp"
	"slices"

	"qtool/internal/config"
	"qtool/internal/plan"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// Backends is the kind of file that describes a target.
var Backends = config.Kind{Noun: "backend", Format: 2}

// Default names the backend used when none is given.
const Default = "onnxruntime"

// Backend is what one target can run. Go code never asks which target it is.
type Backend struct {
	Place       config.Place      `yaml:"-"`
	Format      int               `yaml:"format" doc:"Version of this file's format."`
	Extends     string            `yaml:"extends" doc:"A shipped backend, or a file relative to this one, to start from."`
	Name        string            `yaml:"name"`
	Description string            `yaml:"description"`
	Formats     []plan.Form       `yaml:"formats" enum:"qdq,qoperator,fakequant" doc:"Output formats that the target loads. The first is the default."`
	Rewrites    []string          `yaml:"rewrites" enum:"expand-hardswish,bound-activations,pool-means,matmul-as-gemm,shift-clips,pad-pools,pad-overhanging-pools,resize-as-gather,pad-as-gather" doc:"Rewrites into forms that this target runs better, or that avoid its faults."`
	Workarounds []plan.Workaround `yaml:"workarounds" enum:"ort-shield-float-layers,ort-shield-wide-products,ort-shield-padding,ort-shield-captures,qnn-shield-float-layers,openvino-shield-fusions,openvino-keep-weights-plain,tensorrt-unshare-codes" doc:"Passes over the quantized graph that keep one runtime from changing it as it loads."`
	ShieldFloat *bool             `yaml:"shield_float" doc:"Format 1's way to add or remove the workaround ort-shield-float-layers."`
	Types       []Types           `yaml:"types" doc:"Named combinations of types."`
	Halves      Halves            `yaml:"halves" doc:"What the target makes of float16 and bfloat16."`
	Caches      []tensor.DType    `yaml:"caches" enum:"int8" doc:"The integer types in which GroupQueryAttention takes its key-value cache."`
	Storage     *Weights          `yaml:"storage" doc:"How a layer that computes in float may store its weights. The target must fold the Cast and Mul behind them as it loads."`
	Patterns    []Pattern         `yaml:"patterns" doc:"Groups of nodes that the target runs as one quantized unit."`
	Runtime     Runtime           `yaml:"runtime" doc:"How the target treats a model that is already quantized, for qtool inspect."`
	Costs       Costs             `yaml:"costs" doc:"How long the target takes over each kind of node."`
}

// Load reads a shipped backend or a file.
func Load(nameOrFile string) (*Backend, error) {
	b := &Backend{}
	if err := Backends.Load(nameOrFile, b); err != nil {
		return nil, err
	}
	b.Name = cmp.Or(b.Name, "custom")
	if len(b.Formats) == 0 {
		b.Formats = []plan.Form{plan.QDQ, plan.FakeQuant}
	}
	b.upgradeShieldFloat()
	b.Patterns = slices.DeleteFunc(b.Patterns, func(p Pattern) bool { return p.Disabled })
	if len(b.Patterns) == 0 {
		return nil, b.Place.Errorf("the backend has no patterns")
	}
	for i := range b.Types {
		if err := b.Types[i].complete(); err != nil {
			return nil, err
		}
	}
	if err := b.completeStorage(); err != nil {
		return nil, err
	}
	for i := range b.Patterns {
		if err := b.complete(&b.Patterns[i]); err != nil {
			return nil, err
		}
	}
	if err := b.Costs.complete(); err != nil {
		return nil, err
	}
	if err := b.completeRuntime(); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Backend) upgradeShieldFloat() {
	if b.ShieldFloat == nil {
		return
	}
	b.Workarounds = slices.DeleteFunc(b.Workarounds, func(w plan.Workaround) bool { return w == plan.ShieldFloatLayers })
	if *b.ShieldFloat {
		b.Workarounds = append(b.Workarounds, plan.ShieldFloatLayers)
	}
}

func (b *Backend) completeStorage() error {
	if b.Storage == nil {
		return nil
	}
	types := b.StorageTypes()
	err := types.complete()
	*b.Storage = types.Weight
	if err == nil && b.Storage.Type.Bits() != 8 {
		return b.Place.Errorf("storage needs a type of 8 bits")
	}
	return err
}

// StorageTypes returns the types of the mode storage, which any pattern with a weight may have, or nil.
func (b *Backend) StorageTypes() *Types {
	if b.Storage == nil {
		return nil
	}
	return &Types{Place: b.Place, Name: "storage", Mode: plan.Storage, Weight: *b.Storage}
}

// ComputesWide reports whether the target has integer kernels for 16-bit activations. Where it only emulates them,
// float is as fast and more accurate.
func (b *Backend) ComputesWide() bool {
	return slices.ContainsFunc(b.Types, func(t Types) bool { return t.Activation.Type.Bits() == 16 && !t.Emulated })
}

// Fuses reports whether any pattern names the fuser.
func (b *Backend) Fuses(f Fuser) bool {
	return slices.ContainsFunc(b.Patterns, func(p Pattern) bool { return slices.Contains(p.Fuse, f) })
}

func (b *Backend) complete(p *Pattern) error {
	var names []string
	for _, t := range b.Types {
		names = append(names, t.Name)
	}
	if len(p.Types) == 0 {
		p.Types = names
	}
	for _, name := range p.Types {
		i := slices.Index(names, name)
		if i < 0 {
			return p.Place.Errorf("pattern %q: no types are named %q%s", p.Name, name, text.Suggest(name, names))
		}
		p.Combinations = append(p.Combinations, &b.Types[i])
	}
	return p.complete(b.Fuses(FoldBatchNorm))
}
