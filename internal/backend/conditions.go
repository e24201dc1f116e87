package backend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
)

// Conditions limit the root nodes that a pattern takes.
type Conditions struct {
	Attributes map[string][]string `yaml:"attributes" doc:"Allowed values of attributes. A node without the attribute passes; an empty list forbids the attribute."`
	Opset      Bounds              `yaml:"opset"`
	Rank       Bounds              `yaml:"rank" doc:"Rank of the weight, or else of the first input."`
	Channels   Bounds              `yaml:"channels" doc:"The smaller of the weight's input and output channel counts."`
	Weights    Bounds              `yaml:"weights" doc:"Number of elements in the weight."`
	Heads      int                 `yaml:"heads" doc:"Take only the two products of attention, with heads whose size is a multiple of this."`
}

// Bounds is a closed interval in which 0 means no bound.
type Bounds struct {
	Min int `yaml:"min"`
	Max int `yaml:"max"`
}

func (b Bounds) unmet(what string, value int) string {
	switch {
	case value >= 0 && value < b.Min:
		return fmt.Sprintf("%s of at least %d", what, b.Min)
	case b.Max > 0 && value > b.Max:
		return fmt.Sprintf("%s of at most %d", what, b.Max)
	}
	return ""
}

// Unmet returns what the conditions need and n lacks, or "". weightShape is nil when n has no weight.
func (c *Conditions) Unmet(n *ir.Node, opset int, weightShape []int) string {
	for _, name := range slices.Sorted(maps.Keys(c.Attributes)) {
		allowed := c.Attributes[name]
		if a := n.Attr(name); a != nil && !slices.Contains(allowed, fmt.Sprint(a.Value)) {
			if len(allowed) == 0 {
				return "a node without " + name
			}
			return name + " " + strings.Join(allowed, " or ")
		}
	}
	if c.Heads > 0 {
		if size, ok := opinfo.AttentionHead(n); !ok || size > 0 && size%c.Heads != 0 {
			return fmt.Sprintf("attention with heads of a multiple of %d", c.Heads)
		}
	}
	rank, channels, weights := -1, -1, -1
	if in := n.Input(0); in != nil {
		rank = in.Type.Rank()
	}
	if weightShape != nil {
		layout := opinfo.WeightLayout(n, weightShape)
		rank, channels, weights = len(weightShape), min(layout.Inputs, layout.Outputs), layout.Elements
	}
	for _, need := range []string{
		c.Opset.unmet("an opset", opset), c.Rank.unmet("a rank", rank),
		c.Channels.unmet("a channel count", channels), c.Weights.unmet("a weight count", weights),
	} {
		if need != "" {
			return need
		}
	}
	return ""
}

// String lists the conditions that are set.
func (c *Conditions) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(c.Attributes)) {
		parts = append(parts, name+" "+cmp.Or(strings.Join(c.Attributes[name], "/"), "absent"))
	}
	names := []string{"opset", "rank", "channels", "weights"}
	for i, b := range []Bounds{c.Opset, c.Rank, c.Channels, c.Weights} {
		if b.Min > 0 {
			parts = append(parts, fmt.Sprintf("%s>=%d", names[i], b.Min))
		}
		if b.Max > 0 {
			parts = append(parts, fmt.Sprintf("%s<=%d", names[i], b.Max))
		}
	}
	if c.Heads > 0 {
		parts = append(parts, fmt.Sprintf("heads%%%d=0", c.Heads))
	}
	return strings.Join(parts, ", ")
}
