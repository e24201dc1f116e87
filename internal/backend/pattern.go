package backend

import (
	"cmp"
	"slices"
	"strings"

	"qtool/internal/config"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Role is what an input is to a pattern.
type Role string

// The roles. The first four describe the root's operands; all may stand for an input in a step.
const (
	Activation Role = "activation"
	Weight     Role = "weight"
	Bias       Role = "bias"
	// Ignored is any input that is left as it is.
	Ignored Role = "ignore"
	// Wildcard is any value, quantized as an extra input of the unit.
	Wildcard Role = "*"
	// Inner is a value that the unit itself computes or reads.
	Inner Role = "inner"
)

// Fuser is a way of merging a pattern's nodes.
type Fuser string

// The fusers.
const (
	// FoldBatchNorm folds BatchNormalization into the weights before it.
	FoldBatchNorm Fuser = "batchnorm"
	// AbsorbClamp drops a final Relu or Clip whose bounds the output's range enforces.
	AbsorbClamp Fuser = "clamp"
)

// Policy says when a matched pattern is quantized.
type Policy string

// The policies.
const (
	Always Policy = "always"
	// Between quantizes only where integers already arrive and are wanted afterwards.
	Between Policy = "between"
	// Never keeps the unit whole and float.
	Never Policy = "never"
)

// Pattern is a group of nodes that a target runs as one unit.
type Pattern struct {
	Place           config.Place            `yaml:"-"`
	Name            string                  `yaml:"name"`
	Disabled        bool                    `yaml:"disabled" doc:"Removes an inherited pattern."`
	Match           []Step                  `yaml:"match" doc:"A chain of steps, each reading the one before."`
	When            Conditions              `yaml:"when" doc:"Conditions on the root node."`
	Operands        []Role                  `yaml:"operands" enum:"activation,weight,bias,ignore" doc:"Role of each input of the root. Without it, all are activations."`
	Types           []string                `yaml:"types" doc:"Names of the allowed type combinations, by preference. Without it, all."`
	Constants       string                  `yaml:"constants" enum:"activation,weight,float" doc:"Type given to a constant that stands in an activation's place."`
	Quantize        Policy                  `yaml:"quantize" enum:"always,between,never" doc:"between: only where integers already arrive and are wanted afterwards."`
	Fuse            []Fuser                 `yaml:"fuse" enum:"batchnorm,clamp"`
	Lower           plan.Lowering           `yaml:"lower" enum:"QLinearConv,QLinearMatMul,QGemm,QLinearAdd,QLinearMul,QLinearConcat,QLinearSigmoid,QLinearLeakyRelu,QLinearAveragePool,QLinearGlobalAveragePool,same,IntegerGather" doc:"The integer operator that the unit becomes."`
	Output          plan.Output             `yaml:"output" enum:"own,shared,fixed,optional,none" doc:"How the output is observed."`
	OutputByTensors map[int]plan.Output     `yaml:"output_by_tensors" enum:"own,shared,fixed,optional,none" doc:"Overrides output, by the number of inputs that are not constants."`
	Fixed           map[tensor.DType]Params `yaml:"fixed" doc:"Output parameters for each activation type."`

	// Combinations are the types that Types names.
	Combinations []*Types `yaml:"-"`
	// Trees are the forms that Match can take, each headed by its last node.
	Trees []*Tree `yaml:"-"`
}

// Params are a fixed scale and zero point.
type Params struct {
	Scale float32 `yaml:"scale"`
	Zero  int32   `yaml:"zero_point"`
}

// Step is one node of a pattern, or one of its inputs.
type Step struct {
	Place    config.Place `yaml:"-"`
	Op       string       `yaml:"op" doc:"Operator types separated by |. Among inputs also *, weight, bias, inner or ignore."`
	Optional bool         `yaml:"optional" doc:"The chain also matches without this step."`
	Root     bool         `yaml:"root" doc:"This node is the root. By default the first is."`
	Inputs   []Step       `yaml:"inputs" doc:"The node's inputs, other than the step before it in the chain."`
}

// ShorthandKey lets a step be written as its operator alone.
func (Step) ShorthandKey() string { return "op" }

// Tree is a node with the inputs that a pattern asks of it, or a leaf with a Role.
type Tree struct {
	Ops    []string
	Inputs []*Tree
	Root   bool
	Role   Role
}

func (p *Pattern) complete(batchNormFolded bool) error {
	p.Quantize, p.Output = cmp.Or(p.Quantize, Always), cmp.Or(p.Output, plan.Own)
	if p.Name == "" || len(p.Match) == 0 {
		return p.Place.Errorf("a pattern needs a name and a match")
	}
	if first := p.Match[0]; first.Optional || first.tree(nil).Role != "" {
		return first.Place.Errorf("pattern %q: the first step must be an operator that is not optional", p.Name)
	}
	if err := p.checkFixed(); err != nil {
		return err
	}
	p.Trees = []*Tree{p.Match[0].tree(nil)}
	for _, step := range p.Match[1:] {
		if step.Op == "BatchNormalization" && batchNormFolded {
			continue
		}
		shorter := p.Trees
		if p.Trees = nil; step.Optional {
			p.Trees = slices.Clone(shorter)
		}
		for _, before := range shorter {
			p.Trees = append(p.Trees, step.tree(before))
		}
		if len(p.Trees) > maxForms {
			return step.Place.Errorf("pattern %q has too many optional steps", p.Name)
		}
	}
	return nil
}

// maxForms bounds the trees of one pattern, which double with each optional step.
const maxForms = 256

func (p *Pattern) checkFixed() error {
	fixed := p.Output == plan.Fixed
	for _, output := range p.OutputByTensors {
		fixed = fixed || output == plan.Fixed
	}
	for _, t := range p.Combinations {
		params, s := p.Fixed[t.Activation.Type], quant.NewFormat(t.Activation.Type, false)
		if fixed && t.Mode == plan.Static && (!(params.Scale > 0) || params.Zero < s.Min || params.Zero > s.Max) {
			return p.Place.Errorf("pattern %q: fixed needs a positive scale and a zero point for %s", p.Name, s.Type)
		}
	}
	return nil
}

func (s Step) tree(before *Tree) *Tree {
	if role := Role(s.Op); slices.Contains([]Role{Activation, Weight, Bias, Ignored, Wildcard, Inner}, role) {
		return &Tree{Role: role}
	}
	t := &Tree{Root: s.Root}
	for op := range strings.SplitSeq(s.Op, "|") {
		t.Ops = append(t.Ops, strings.TrimSpace(op))
	}
	if before != nil {
		t.Inputs = []*Tree{before}
	}
	for _, input := range s.Inputs {
		t.Inputs = append(t.Inputs, input.tree(nil))
	}
	return t
}

// Role returns the role of the root's input i.
func (p *Pattern) Role(i int) Role {
	switch {
	case len(p.Operands) == 0:
		return Activation
	case i < len(p.Operands):
		return p.Operands[i]
	}
	return Ignored
}

// ConstantRole returns the role that a constant takes when it stands in an activation's place.
func (p *Pattern) ConstantRole() Role {
	switch p.Constants {
	case "float":
		return Ignored
	case "weight":
		return Weight
	}
	return Activation
}

// OutputFor returns how the output is quantized when the given number of inputs are not constants.
func (p *Pattern) OutputFor(tensors int) plan.Output {
	return cmp.Or(p.OutputByTensors[tensors], p.Output)
}

// RootOps lists the operators that the pattern's root can be.
func (p *Pattern) RootOps() []string {
	nodes := p.Trees[len(p.Trees)-1].nodes()
	root := slices.IndexFunc(nodes, func(t *Tree) bool { return t.Root })
	return nodes[max(root, 0)].Ops
}

// nodes lists a tree's operators, each after those that it reads.
func (t *Tree) nodes() (list []*Tree) {
	for _, input := range t.Inputs {
		list = append(list, input.nodes()...)
	}
	if t.Role == "" {
		list = append(list, t)
	}
	return list
}

// String writes the step as in Add(Conv, *), with a question mark when it is optional.
func (s Step) String() string {
	out := s.Op
	if len(s.Inputs) > 0 {
		inputs := make([]string, len(s.Inputs))
		for i, input := range s.Inputs {
			inputs[i] = input.String()
		}
		out += "(" + strings.Join(inputs, ", ") + ")"
	}
	if s.Optional {
		out += "?"
	}
	return out
}
