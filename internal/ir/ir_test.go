package ir_test

import (
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

// branching returns x -> Relu -> If, whose branches read the Relu's output and a weight from outside.
func branching() *ir.Model {
	b := irtest.New(13)
	relu, weight := b.Op("Relu", b.Input("x", tensor.Float32, -1, 2)), b.Weight(2)
	branch := func(name, op string) ir.Attr {
		return b.Subgraph(name, func(b *irtest.Builder) []*ir.Value { return []*ir.Value{b.Op(op, relu, weight)} })
	}
	return b.Model(b.Op("If", b.Input("c", tensor.Bool), branch("then_branch", "Add"), branch("else_branch", "Mul")))
}

func wantNodes(t *testing.T, m *ir.Model, want string) {
	t.Helper()
	var names []string
	for n := range m.Nodes() {
		names = append(names, n.Name)
	}
	if got := strings.Join(names, " "); got != want {
		t.Errorf("got nodes %q, want %q", got, want)
	}
	if err := m.Check(); err != nil {
		t.Error(err)
	}
}

func TestString(t *testing.T) {
	const want = `input x float32[?,2]
input c bool[]
Relu:0 = Relu(x)
If:0 = If(c) then_branch={
  Add:0 = Add(Relu:0, const)
  output Add:0
} else_branch={
  Mul:0 = Mul(Relu:0, const)
  output Mul:0
}
output If:0
`
	if got := branching().Graph.String(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestUsesFollowEdits(t *testing.T) {
	b := irtest.New(13)
	x, y := b.Input("x", tensor.Float32), b.Input("y", tensor.Float32)
	first, second := b.Node("Mul", 1, x, x), b.Node("Add", 1, y, x)
	first.SetInput(0, y)
	if x.NumUses() != 2 || !slices.Contains(x.Uses(), ir.Use{Node: second, Index: 1}) || x.SoleReader() != nil {
		t.Errorf("uses of x: %v", x.Uses())
	}
	b.Graph.Remove(first)
	if x.SoleReader() != second {
		t.Errorf("uses of x: %v", x.Uses())
	}
	if x.ReplaceUses(y); !x.Unused() || y.NumUses() != 2 {
		t.Errorf("uses of x and y: %v, %v", x.Uses(), y.Uses())
	}
}

func TestSetOutputMovesAValue(t *testing.T) {
	b := irtest.New(13)
	first := b.Node("Split", 2, b.Input("x", tensor.Float32, 2))
	second := b.Node("Relu", 1, first.Output(0))
	dropped, moved := first.Output(1), second.Output(0)
	first.SetOutput(1, moved)
	if moved.Producer() != first || second.Output(0) != nil || dropped.Producer() != nil {
		t.Errorf("got\n%s", b.Graph)
	}
	if first.TrimOutputs(1); len(first.Outputs()) != 1 || moved.Producer() != nil {
		t.Errorf("got\n%s", b.Graph)
	}
}

func TestCaptures(t *testing.T) {
	m := branching()
	values := m.ValuesByName()
	if got := m.NodesByName()["If"].Captures(); !slices.Equal(got, []*ir.Value{values["Relu:0"], values["const"]}) {
		t.Errorf("got %v", got)
	}
}

func TestCloneSharesNoStructure(t *testing.T) {
	m := branching()
	before, clone := m.Graph.String(), m.Clone()
	if got := clone.Graph.String(); got != before {
		t.Errorf("the clone is\n%s", got)
	}
	clone.Graph.SetOutputs(clone.Graph.Inputs()[0])
	clone.Graph.Prune()
	wantNodes(t, clone, "")
	if wantNodes(t, m, "Relu If Add Mul"); m.Graph.String() != before || len(clone.Graph.Initializers()) != 0 {
		t.Errorf("the original is\n%s", m.Graph)
	}
}

func TestPruneKeepsWhatSubgraphsRead(t *testing.T) {
	m := branching()
	m.Graph.Append(ir.NewNode("dead", "Neg", m.Graph.Outputs(), []*ir.Value{{Name: "unused"}}))
	m.Graph.Prune()
	wantNodes(t, m, "Relu If Add Mul")
}

func TestLenFollowsEdits(t *testing.T) {
	g := branching().Graph
	g.Append(ir.NewNode("dead", "Neg", g.Outputs(), []*ir.Value{{Name: "unused"}}))
	if err := g.Sort(); err != nil || g.Len() != 3 {
		t.Errorf("%d nodes after sorting: %v", g.Len(), err)
	}
	if g.Prune(); g.Len() != 2 {
		t.Errorf("%d nodes after pruning", g.Len())
	}
}

func TestSortSeesCaptures(t *testing.T) {
	m := branching()
	relu := m.NodesByName()["Relu"]
	m.Graph.Unlink(relu)
	m.Graph.Append(relu)
	if err := m.Check(); err == nil || !strings.Contains(err.Error(), "not computed before") {
		t.Errorf("Check: %v", err)
	}
	if err := m.Graph.Sort(); err != nil {
		t.Fatal(err)
	}
	wantNodes(t, m, "Relu If Add Mul")
	relu.SetInput(0, m.Graph.Outputs()[0])
	if err := m.Graph.Sort(); err == nil || !strings.Contains(err.Error(), "cycle") {
		t.Errorf("Sort: %v", err)
	}
}

func TestCheck(t *testing.T) {
	for want, damage := range map[string]func(*ir.Model){
		"defined twice":    func(m *ir.Model) { m.ValuesByName()["Relu:0"].Name = "x" },
		"without a name":   func(m *ir.Model) { m.ValuesByName()["Add:0"].Name = "" },
		"nothing computes": func(m *ir.Model) { m.Graph.Remove(m.NodesByName()["If"]) },
		"in no graph":      func(m *ir.Model) { ir.NewNode("stray", "Neg", m.Graph.Inputs(), nil) },
		"not computed":     func(m *ir.Model) { m.NodesByName()["Mul"].SetInput(0, m.ValuesByName()["Add:0"]) },
	} {
		m := branching()
		damage(m)
		if err := m.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestIdentify(t *testing.T) {
	m := branching()
	nodes, values := m.NodesByName(), m.ValuesByName()
	nodes["Relu"].Name, nodes["Mul"].Name, values["Mul:0"].Name = "", "Add", "Add:0"
	for range 2 {
		m.Identify()
		wantNodes(t, m, "Relu_0 If Add Add_3")
	}
	if got, want := nodes["Mul"].Root(), (ir.Source{Handle: 3, Name: "Add_3", Op: "Mul"}); got != want || values["Mul:0"].Name != "Add:0_1" {
		t.Errorf("got %v and %q", got, values["Mul:0"].Name)
	}
	nodes["Add"].Absorb(nodes["Mul"], nodes["Mul"], nodes["Add"])
	if got := nodes["Add"].Sources; len(got) != 2 || got[0].Handle != 2 {
		t.Errorf("got %v", got)
	}
}

func TestAttributes(t *testing.T) {
	n := ir.NewNode("n", "Conv", nil, nil, ir.Int("axis", 0), ir.Ints("pads", 1, 2))
	n.SetAttr(ir.Float("pads", 0.5))
	if n.Int("axis", 1) != 0 || n.Ints("pads") != nil || n.Float("pads", 0) != 0.5 || n.Text("mode", "x") != "x" {
		t.Errorf("got %v", n.Attrs)
	}
	if n.DeleteAttrs("axis", "pads"); len(n.Attrs) != 0 {
		t.Errorf("got %v", n.Attrs)
	}
}
