package backend

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/cpu"

	"qtool/internal/config"
	"qtool/internal/plan"
	"qtool/internal/text"
)

// Processor is a class of CPUs that share a table of costs.
type Processor string

// The classes.
const (
	// DotProduct has instructions that multiply and add four bytes at once: VNNI on x86, SDOT and UDOT on ARM.
	DotProduct Processor = "dot-product"
	// AVX2 is x86 with neither those nor AVX-512. Its float products are half as wide, so integers gain more.
	AVX2  Processor = "avx2"
	Plain Processor = "plain"
)

// ProcessorVariable names the environment variable that stands in for this machine's class.
const ProcessorVariable = "QTOOL_PROCESSOR"

// Costs says how long a target takes over each kind of node.
type Costs struct {
	Place  config.Place `yaml:"-"`
	Use    string       `yaml:"use" doc:"Name of the table to use on every machine."`
	Tables []CostTable  `yaml:"tables" doc:"The first that suits the machine on which qtool runs is used."`
}

// CostTable holds the times on one class of processors.
type CostTable struct {
	Place      config.Place `yaml:"-"`
	Name       string       `yaml:"name"`
	Processors []Processor  `yaml:"processors" enum:"dot-product,avx2,plain" doc:"The processors that the table is for. Without it, all."`
	Rows       []CostRow    `yaml:"rows" doc:"The first that matches a node gives its time."`

	// Nominal marks a table that was not made from measurements. Its times may guide a choice, but are no forecast.
	Nominal bool `yaml:"-"`
}

// CostRow gives the time of the nodes that it matches.
type CostRow struct {
	Place       config.Place   `yaml:"-"`
	Ops         []string       `yaml:"op" doc:"Operator types. Without it, all."`
	Modes       []plan.Mode    `yaml:"mode" enum:"static,dynamic,weight-only" doc:"Without it, the row is for float, and for whatever no row with a mode matches."`
	When        CostConditions `yaml:"when"`
	Tile        int            `yaml:"tile" doc:"Channels are computed this many at a time, so counts are rounded up to it."`
	Nanoseconds Terms          `yaml:"ns" doc:"Nanoseconds for each unit of work."`
}

// CostConditions limit the nodes that a row matches.
type CostConditions struct {
	Wide      bool     `yaml:"wide" doc:"The layer has activations of more than 8 bits."`
	Depthwise bool     `yaml:"depthwise" doc:"Each output channel of a convolution reads its own input channel."`
	Spatial   bool     `yaml:"spatial" doc:"The node reads or writes a convolution's feature map."`
	Broadcast bool     `yaml:"broadcast" doc:"An input of several elements is smaller than the output."`
	After     []string `yaml:"after" doc:"The node alone reads the result of one of these operators."`
	Before    []string `yaml:"before" doc:"One of these operators reads the result."`
	Tensors   int      `yaml:"tensors" doc:"Number of inputs that are not constants."`
	Multiple  int      `yaml:"multiple" doc:"The number of input channels is a multiple of this."`
	Channels  Bounds   `yaml:"channels" doc:"Number of input channels."`
	Taps      Bounds   `yaml:"taps" doc:"Size of a convolution's window."`
	Positions Bounds   `yaml:"positions" doc:"Output elements for each channel: a feature map's pixels, or a matrix's rows."`
}

// Holds reports whether value is within the bounds.
func (b Bounds) Holds(value int) bool { return b.unmet("", value) == "" }

// Terms has one number for each unit of work: an amount of it, or its price.
type Terms struct {
	Call        float64 `yaml:"call" json:"call" doc:"A run of the node."`
	MultiplyAdd float64 `yaml:"multiply_add" json:"multiply_add"`
	Input       float64 `yaml:"input" json:"input" doc:"An element of an input that is not a constant."`
	Output      float64 `yaml:"output" json:"output" doc:"An element of an output."`
	Weight      float64 `yaml:"weight" json:"weight" doc:"An element of a weight."`
	Tap         float64 `yaml:"tap" json:"tap" doc:"A place in a convolution's window, for each pixel of the output."`
	Position    float64 `yaml:"position" json:"position" doc:"A pixel or a row of the output."`
	Uncached    float64 `yaml:"uncached" json:"uncached" doc:"An element of the inputs and outputs beyond those that a core's cache holds."`
}

func (t *Terms) all() [8]*float64 {
	return [...]*float64{&t.Call, &t.MultiplyAdd, &t.Input, &t.Output, &t.Weight, &t.Tap, &t.Position, &t.Uncached}
}

// Add adds amounts to t, a number of times over.
func (t *Terms) Add(amounts Terms, times float64) {
	for i, amount := range amounts.all() {
		*t.all()[i] += float64(times * *amount)
	}
}

// Dot returns the price of the amounts. The conversions keep every architecture from fusing the roundings.
func (t *Terms) Dot(amounts Terms) (sum float64) {
	for i, amount := range amounts.all() {
		sum += float64(*t.all()[i] * *amount)
	}
	return sum
}

// NominalCosts serves a backend without measurements. Static integers take a quarter of the time of floats, as they
// take a quarter of the bytes, and conversions are free, so that integers always pay.
func NominalCosts() *CostTable {
	each := func(ns float64) Terms { return Terms{MultiplyAdd: ns / 32, Output: ns, Weight: ns} }
	return &CostTable{Name: "nominal", Nominal: true, Rows: []CostRow{
		{Ops: []string{"QuantizeLinear", "DequantizeLinear"}},
		{Modes: []plan.Mode{plan.Static}, When: CostConditions{Wide: true}, Nanoseconds: each(0.5)},
		{Modes: []plan.Mode{plan.Static}, Nanoseconds: each(0.25)},
		{Modes: []plan.Mode{plan.Dynamic}, Nanoseconds: each(0.5)},
		{Modes: []plan.Mode{plan.WeightOnly}, Nanoseconds: each(0.75)},
		{Nanoseconds: each(1)},
	}}
}

// CostTable returns the table that the backend names, or else the first that suits this machine, or else a nominal one.
func (b *Backend) CostTable() *CostTable {
	if named := tableNamed(b.Costs.Tables, b.Costs.Use); named != nil {
		return named
	}
	for i := range b.Costs.Tables {
		if t := &b.Costs.Tables[i]; len(t.Processors) == 0 || slices.Contains(t.Processors, thisProcessor()) {
			return t
		}
	}
	return NominalCosts()
}

func thisProcessor() Processor {
	if pinned := os.Getenv(ProcessorVariable); pinned != "" {
		return Processor(pinned)
	}
	// Every ARM processor in a Mac has them.
	appleSilicon := runtime.GOOS == "darwin" && runtime.GOARCH == "arm64"
	if cpu.X86.HasAVX512VNNI || cpu.X86.HasAVXVNNI || cpu.ARM64.HasASIMDDP || appleSilicon {
		return DotProduct
	}
	if cpu.X86.HasAVX2 && !cpu.X86.HasAVX512F {
		return AVX2
	}
	return Plain
}

func tableNamed(tables []CostTable, name string) *CostTable {
	if i := slices.IndexFunc(tables, func(t CostTable) bool { return t.Name == name }); i >= 0 {
		return &tables[i]
	}
	return nil
}

func (c *Costs) complete() error {
	if p := thisProcessor(); p != DotProduct && p != AVX2 && p != Plain {
		return fmt.Errorf("%s is %q, and must be %s, %s or %s", ProcessorVariable, p, DotProduct, AVX2, Plain)
	}
	var names []string
	for i := range c.Tables {
		t := &c.Tables[i]
		if t.Name == "" || slices.Contains(names, t.Name) {
			return t.Place.Errorf("a table of costs needs a name of its own")
		}
		if err := t.complete(); err != nil {
			return err
		}
		names = append(names, t.Name)
	}
	if c.Use != "" && !slices.Contains(names, c.Use) {
		return c.Place.Errorf("no table of costs is named %q%s", c.Use, text.Suggest(c.Use, names))
	}
	return nil
}

func (t *CostTable) complete() error {
	if len(t.Rows) == 0 {
		return t.Place.Errorf("table %q has no rows", t.Name)
	}
	for _, row := range t.Rows {
		prices := row.Nanoseconds.all()
		if slices.ContainsFunc(prices[:], func(ns *float64) bool { return !(*ns >= 0 && *ns < longestTime) }) {
			return row.Place.Errorf("a time must be finite and not negative")
		}
	}
	return nil
}

// longestTime, in nanoseconds, is beyond any real price, and keeps every sum finite.
const longestTime = 1e18
