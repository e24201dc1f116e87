// Package recipe describes what the user wants of a model.
package recipe

import (
	"bytes"
	"errors"
	"slices"

	"gopkg.in/yaml.v3"

	"qtool/internal/config"
	"qtool/internal/dataset"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Recipes is the kind of file that says what the user wants.
var Recipes = config.Kind{Noun: "recipe", Format: 2}

// Default names the recipe used when none is given.
const Default = "int8"

// Recipe is what the user wants. Whatever it leaves open, the backend's first choice settles.
type Recipe struct {
	Format      int      `yaml:"format" doc:"Version of this file's format."`
	Extends     string   `yaml:"extends,omitempty" doc:"A shipped recipe, or a file relative to this one, to start from."`
	Description string   `yaml:"description,omitempty"`
	Default     Settings `yaml:"default,omitempty" doc:"Settings for every layer."`
	Rules       []Rule   `yaml:"rules,omitempty" doc:"Settings for some layers. Name beats pattern, pattern beats op, and a later rule beats an earlier one."`
	Keep        []string `yaml:"keep,omitempty" doc:"Local functions or name scopes to leave whole and float."`
	IO          IO       `yaml:"io,omitempty" doc:"Other types for the model's float inputs and outputs."`
	Steps       Steps    `yaml:"steps,omitempty" doc:"Switches for the steps that are on by default."`

	Remainder tensor.DType `yaml:"remainder,omitempty" enum:"float32,float16,bfloat16" doc:"The type of whatever is not quantized. The backend has a default."`
	Cache     tensor.DType `yaml:"cache,omitempty" enum:"int8" doc:"The type of the key-value caches of GroupQueryAttention. Needs data."`

	Learning Learning `yaml:"learning,omitempty,flow" doc:"Train ranges, biases and the weights' rounding toward the float model's outputs. Needs data."`

	Preprocess *dataset.Preprocess `yaml:"preprocess,omitempty" doc:"How images become inputs."`

	AimSQNR       *float64 `yaml:"aim_sqnr,omitempty" doc:"Lift layers until the outputs have this SQNR, in decibels, or until the model would be slower than float. Needs data."`
	BitsPerWeight float64  `yaml:"bits_per_weight,omitempty" doc:"Choose the width and block size of each weight in blocks by its effect on the outputs, so that they average this many bits, scales included. Needs data."`
}

// Learning says how long to train.
type Learning struct {
	Epochs int `yaml:"epochs,omitempty" doc:"Passes over the samples; 0 is none."`
}

// IO asks for inputs and outputs of an integer type, or of the remainder's.
type IO struct {
	Inputs  tensor.DType `yaml:"inputs,omitempty" enum:"uint8,int8,uint16,int16,float16,bfloat16"`
	Outputs tensor.DType `yaml:"outputs,omitempty" enum:"uint8,int8,uint16,int16,float16,bfloat16"`
}

// Steps switches accuracy and speed steps. Nil means on.
type Steps struct {
	FoldAffine    *bool `yaml:"fold_affine,omitempty" doc:"Fold constant Mul, Add and Div into their neighbours."`
	Reform        *bool `yaml:"reform,omitempty" doc:"Write activations and normalisations in the form that the backend runs best."`
	Equalize      *bool `yaml:"equalize,omitempty" doc:"Even out channel ranges between neighbouring layers."`
	Smooth        *bool `yaml:"smooth,omitempty" doc:"Move outlier channels of a MatMul's input into its weights."`
	AWQ           *bool `yaml:"awq,omitempty" doc:"Before gptq rounds weights in blocks, enlarge the input channels whose errors cost most."`
	Fragile       *bool `yaml:"fragile,omitempty" doc:"Keep masks, decoding tails and inputs of Exp and ArgMax in float."`
	WeighClipping *bool `yaml:"weigh_clipping,omitempty" doc:"Given data, have the default observer count clipping by what it costs the outputs."`
	Choose        *bool `yaml:"choose,omitempty" doc:"Given data, choose how each layer runs by its effect on the outputs and its cost on the target."`
}

// On reports whether a switch that is on by default is on.
func On(option *bool) bool { return option == nil || *option }

// Settings are the choices for a layer. A zero field leaves the choice open.
type Settings struct {
	Float          *bool         `yaml:"float,omitempty" doc:"Leave the layer in float."`
	Mode           plan.Mode     `yaml:"mode,omitempty" enum:"static,dynamic,weight-only,storage,float"`
	Float32        *bool         `yaml:"float32,omitempty" doc:"Where the remainder has 16 bits, keep these nodes in float32, or with false never do."`
	Activations    IntegerChoice `yaml:"activations,omitempty,flow"`
	Weights        WeightChoice  `yaml:"weights,omitempty,flow"`
	Observer       string        `yaml:"observer,omitempty" enum:"minmax,percentile,entropy,mse,moving-average" doc:"How a range is chosen from the statistics."`
	Percentile     float64       `yaml:"percentile,omitempty" doc:"Share of values, in percent, that the percentile observer keeps."`
	Rounding       plan.Rounding `yaml:"rounding,omitempty" enum:"nearest,diffuse,search,gptq" doc:"diffuse passes each weight's error on to its neighbours in a convolution's window. search looks for each block's best scale. gptq also makes up for each weight's error in the others, and needs data. Blocks get gptq with data and search without; convolutions get diffuse, and other weights nearest."`
	BiasCorrection *bool         `yaml:"bias_correction,omitempty" doc:"Cancel the mean error of weight rounding in the bias. On by default."`
	Smoothing      *float64      `yaml:"smoothing,omitempty" doc:"Strength of smoothing, from 0 to 1."`
}

// IntegerChoice picks among a backend's types.
type IntegerChoice struct {
	Type      tensor.DType `yaml:"type,omitempty" enum:"uint2,uint4,int4,uint8,int8,uint16,int16,float4e2m1,float8e4m3fn,float8e5m2"`
	Bits      int          `yaml:"bits,omitempty" enum:"2,4,8,16" doc:"Any integer type of this width."`
	Symmetric *bool        `yaml:"symmetric,omitempty"`
}

// WeightChoice picks among a backend's weight types.
type WeightChoice struct {
	IntegerChoice `yaml:",inline"`
	Granularity   quant.Granularity `yaml:"granularity,omitempty" enum:"tensor,channel,block"`
	BlockSize     int               `yaml:"block_size,omitempty"`
	Scales        tensor.DType      `yaml:"scales,omitempty" enum:"float32,float16,float8e4m3fn,float8e8m0" doc:"The type of the scales of blocks: one of 8 bits for floats, and for ONNX Runtime's integers float32 or float16."`
	FloatInput    *bool             `yaml:"float_input,omitempty" doc:"Leave the input of a product in float, where the target could quantize it in blocks like the weight."`
}

// Rule gives settings to the layers that its one selector picks.
type Rule struct {
	Place    config.Place `yaml:"-"`
	Op       string       `yaml:"op,omitempty" doc:"Operator type of the layer's root."`
	Pattern  string       `yaml:"pattern,omitempty" doc:"Node names, in which * matches any text and ? any one character."`
	Name     string       `yaml:"name,omitempty" doc:"One node's name."`
	Settings `yaml:",inline"`
	// Reason is set on a rule that qtool made, and says why.
	Reason string `yaml:"-"`
}

// Load reads a shipped recipe or a file.
func Load(nameOrFile string) (*Recipe, error) {
	r := &Recipe{}
	if err := Recipes.Load(nameOrFile, r); err != nil {
		return nil, err
	}
	// What it extends is merged in, so the recipe now stands alone.
	r.Format, r.Extends = Recipes.Format, ""
	// A percentile picks its observer in the defaults as it does in a rule.
	r.Default = Settings{}.With(r.Default)
	if err := r.Default.check(); err != nil {
		return nil, errors.New(nameOrFile + ": default: " + err.Error())
	}
	if !(r.BitsPerWeight >= 0) {
		return nil, errors.New(nameOrFile + ": bits_per_weight must be positive")
	}
	if r.AimSQNR != nil && !(*r.AimSQNR >= 0 && *r.AimSQNR <= 100) {
		return nil, errors.New(nameOrFile + ": aim_sqnr must be from 0 to 100")
	}
	if r.Learning.Epochs < 0 {
		return nil, errors.New(nameOrFile + ": learning: epochs cannot be negative")
	}
	for _, rule := range r.Rules {
		if err := rule.check(); err != nil {
			return nil, rule.Place.Errorf("%w", err)
		}
	}
	return r, nil
}

func (r *Rule) check() error {
	selectors := 0
	for _, s := range []string{r.Op, r.Pattern, r.Name} {
		if s != "" {
			selectors++
		}
	}
	if selectors != 1 {
		return errors.New("a rule needs exactly one of op, pattern and name")
	}
	return r.Settings.check()
}

func (s *Settings) check() error {
	if s.Percentile != 0 && !(s.Percentile > 50 && s.Percentile <= 100) {
		return errors.New("percentile must be above 50 and at most 100")
	}
	if s.Smoothing != nil && !(*s.Smoothing >= 0 && *s.Smoothing <= 1) {
		return errors.New("smoothing must be between 0 and 1")
	}
	return nil
}

// Calibrates reports whether the default mode takes ranges from data.
func (r *Recipe) Calibrates() bool { return r.Default.Mode == "" || r.Default.Mode == plan.Static }

// UsesFloats reports whether the codes of any layer are to be floats.
func (r *Recipe) UsesFloats() bool {
	floats := func(s Settings) bool { return s.Activations.Type.IsFloat() || s.Weights.Type.IsFloat() }
	return floats(r.Default) || slices.ContainsFunc(r.Rules, func(rule Rule) bool { return floats(rule.Settings) })
}

// Chooses reports whether layers may be lifted beyond what the rules say. A recipe whose default names a mode or a
// type has chosen for itself, unless it also sets an aim.
func (r *Recipe) Chooses() bool { return On(r.Steps.Choose) && r.isOpen() }

func (r *Recipe) isOpen() bool {
	return r.AimSQNR != nil && r.Default.Mode != plan.Float || !r.Default.pins()
}

// WeighsClipping reports whether ranges are chosen by their effect on the outputs.
func (r *Recipe) WeighsClipping() bool {
	return On(r.Steps.WeighClipping) && r.Default.Observer == "" && r.isOpen()
}

// pins reports whether the settings say how a layer computes, and not only how its encodings are found.
func (s Settings) pins() bool {
	return s.Float != nil || s.Mode != "" || s.Activations != (IntegerChoice{}) || s.Weights != (WeightChoice{})
}

// YAML writes the recipe as a file that Load reads.
func (r *Recipe) YAML() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(r), encoder.Close())
	return out.Bytes(), err
}
