package verify

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/ort"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// The arithmetic of a kernel.
const (
	Integer    = "integer"
	WeightOnly = "weight-only"
	Float      = "float"
)

// Layer is a kernel that multiplies by weights, or that computes on integers.
type Layer struct {
	// Name is that of the user's node, or the runtime's own for a kernel that it names afresh.
	Name       string `json:"name"`
	Kernel     string `json:"kernel"`
	Arithmetic string `json:"arithmetic"`
	Provider   string `json:"provider"`
}

// profiledSamples give the branches of a model some chance to run.
const profiledSamples = 2

// findKernels has a session of its own, since profiling slows a run.
func (v *verifier) findKernels(ctx context.Context) error {
	session, err := v.Runtime.Open(ctx, v.candidate, ort.Options{Profile: true})
	if err != nil {
		return err
	}
	defer session.Close()
	err = v.eachOf(ctx, profiledSamples, func(feed []*tensor.Tensor) error {
		_, err := session.Time(ctx, v.ports.Feed(feed), 1)
		return err
	})
	if err != nil {
		return err
	}
	kernels, err := session.Kernels(ctx)
	v.report.Layers, v.report.Providers = layersOf(v.candidate, kernels), map[string]int{}
	for _, k := range kernels {
		v.report.Providers[k.Provider]++
	}
	return err
}

// product matches the standard's products and the runtime's fusions of them, such as FusedConv.
var product = regexp.MustCompile(`Conv|Gemm|MatMul|Attention|LSTM|GRU|RNN`)

func layersOf(m *ir.Model, kernels []ort.Kernel) []Layer {
	// The runtime names a kernel after a node or its output, and may add to the name.
	stems := map[string]*ir.Node{}
	for n := range m.Nodes() {
		if out := n.Output(0); out != nil {
			stems[out.Name] = rootOf(out)
		}
	}
	maps.Copy(stems, m.NodesByName())
	layers := []Layer{}
	for _, k := range kernels {
		l := Layer{Name: k.Name, Kernel: k.Op, Provider: k.Provider}
		switch n := (&ir.Node{Op: k.Op}); {
		case qdq.IsWeightOnlyOperator(n):
			l.Arithmetic = WeightOnly
		case qdq.IsIntegerOperator(n) || k.Op == "QAttention":
			l.Arithmetic = Integer
		case product.MatchString(k.Op):
			l.Arithmetic = Float
		default:
			continue
		}
		if n := longestStem(stems, k.Name); n != nil {
			if product.MatchString(k.Op) {
				n = cmp.Or(productBefore(n, fusedSteps), n)
			}
			l.Name = n.Root().Name
		}
		layers = append(layers, l)
	}
	return layers
}

// fusedSteps reach from a kernel's last node back to its product: over a bias, a residual and an activation.
const fusedSteps = 3

// productBefore returns n if it is a product, or else the nearest one whose result only leads to n, or nil.
func productBefore(n *ir.Node, steps int) *ir.Node {
	if isProduct(n) {
		return n
	}
	for _, v := range n.Inputs() {
		if steps == 0 || v.Producer() == nil || v.NumUses() > 1 {
			continue
		}
		if found := productBefore(v.Producer(), steps-1); found != nil {
			return found
		}
	}
	return nil
}

func longestStem(stems map[string]*ir.Node, name string) *ir.Node {
	for stems[name] == nil {
		cut := strings.LastIndexAny(name, "_/")
		if cut < 0 {
			return nil
		}
		name = name[:cut]
	}
	return stems[name]
}

// rootOf returns the node that computes v, looking back through clamps and conversions.
func rootOf(v *ir.Value) *ir.Node {
	n := v.Producer()
	for (qdq.IsClamp(n) || qdq.IsConversion(n)) && n.Input(0).Producer() != nil {
		n = n.Input(0).Producer()
	}
	return n
}
