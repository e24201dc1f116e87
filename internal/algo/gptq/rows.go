package gptq

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// group is the weights that multiply the same rows of one value, and so share a Hessian.
type group struct {
	weights []*tie.Weight
	// nodes read the weights in the float model.
	nodes []*ir.Node
	// inputs is the number of weights that one output has, and convGroups that of a convolution's groups.
	inputs, convGroups int
	hessian            *Hessian
}

// groupsOf groups weights by their input in m. Each convolution is a group of its own, because it has its own window.
func groupsOf(m *ir.Model, weights []*tie.Weight) []*group {
	var groups []*group
	nodes, byInput := m.NodesByName(), map[*ir.Value]*group{}
	for _, w := range weights {
		n := nodes[w.Node]
		g, slides := byInput[n.Input(0)], opinfo.Is(n, opinfo.Convolution)
		if g == nil || slides {
			layout := w.Layout()
			g = &group{inputs: layout.Elements / layout.Outputs, convGroups: layout.Groups}
			groups = append(groups, g)
		}
		if !slides {
			byInput[n.Input(0)] = g
		}
		g.weights = append(g.weights, w)
		g.nodes = append(g.nodes, n)
	}
	return groups
}

// bytes returns the size of the group's Hessian.
func (g *group) bytes() int64 { return 4 * int64(g.convGroups) * int64(g.inputs) * int64(g.inputs) }

// hessians returns the need that sums the Hessians of a batch of a segment's groups over the given number of samples.
// It taps the inputs of all, since taps decide what the engine fuses, and the batches must change no result.
func hessians(all, batch []*group, samples, threads int) collect.Need {
	need := collect.Need{NewCollector: func() collect.Collector {
		return &rowCollector{groups: all, samples: samples, rows: make([][]float32, len(all)), random: make([]*rand.Rand, len(all))}
	}}
	for _, g := range all {
		need.Values = append(need.Values, g.nodes[0].Input(0))
	}
	for _, g := range batch {
		g.hessian = NewHessian(g.inputs, g.convGroups, threads)
	}
	return need
}

// rowCollector copies the rows of one sample that each group's weights multiply.
type rowCollector struct {
	groups  []*group
	samples int
	rows    [][]float32
	padding *dataset.Padding
	// random has a source for each group.
	random []*rand.Rand
}

func (c *rowCollector) Begin(s *collect.Sample) {
	c.padding = s.Padding
	for i := range c.rows {
		c.rows[i], c.random[i] = c.rows[i][:0], rand.New(rand.NewPCG(uint64(s.Index), uint64(i)))
	}
}

func (c *rowCollector) Observe(i int, x *tensor.Tensor) error {
	g := c.groups[i]
	if g.hessian == nil {
		return nil
	}
	if opinfo.Is(g.nodes[0], opinfo.Convolution) {
		return c.addPatches(i, x)
	}
	values := c.padding.Strip(x).Floats()
	for _, row := range c.choose(i, len(values)/g.inputs) {
		c.rows[i] = append(c.rows[i], values[row*g.inputs:][:g.inputs]...)
	}
	return nil
}

func (c *rowCollector) End() error { return nil }

func (c *rowCollector) Commit() {
	for i, g := range c.groups {
		if g.hessian != nil {
			g.hessian.Add(c.rows[i])
		}
	}
}

// An image has many more positions than a Hessian needs. leastRows gives each entry to about a percent, which is the
// damping, and rowsPerInput keeps a large one well away from singular.
const leastRows, rowsPerInput = 16384, 8

// choose returns the rows of one sample to use. Blocks, with so few bits, gain from all of them.
func (c *rowCollector) choose(i, rows int) []int {
	g, chosen := c.groups[i], c.random[i].Perm(rows)
	if !g.weights[0].InBlocks() {
		chosen = chosen[:min(rows, max(leastRows, rowsPerInput*g.inputs)/c.samples+1)]
	}
	slices.Sort(chosen)
	return chosen
}

// addPatches adds what some outputs of a convolution read, in the order of quant.Matrix.
func (c *rowCollector) addPatches(i int, x *tensor.Tensor) error {
	g := c.groups[i]
	conv := g.nodes[0]
	window, err := ops.ConvWindow(conv, x.Shape, conv.Input(g.weights[0].Index).Const.Shape)
	if err != nil {
		return err
	}
	values, patch, taps := x.Floats(), make([]float32, g.inputs*g.convGroups), window.Taps()
	if x.Shape[1]*taps != len(patch) {
		return fmt.Errorf("the input %s does not match the weight of %s", x, conv)
	}
	for _, at := range c.choose(i, x.Shape[0]*window.Outputs()) {
		window.Patch(patch, values[at/window.Outputs()*x.Shape[1]*window.Inputs():], at%window.Outputs())
		for part := range slices.Chunk(patch, g.inputs) {
			for tap := range taps {
				for k := tap; k < g.inputs; k += taps {
					c.rows[i] = append(c.rows[i], part[k])
				}
			}
		}
	}
	return nil
}
