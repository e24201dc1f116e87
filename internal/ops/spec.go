package ops

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Spec is what a Builder knows of its node. It notes which attributes were read, and any that is malformed.
type Spec struct {
	Node  *ir.Node
	Opset int

	read map[string]bool
	err  error
}

// NewSpec starts to read n's attributes under the rules of opset.
func NewSpec(n *ir.Node, opset int) *Spec {
	return &Spec{Node: n, Opset: opset, read: map[string]bool{}}
}

// Finish adds the faults that s noted to a builder's own error. An attribute that was not read is a fault,
// because ignoring it could give a wrong result.
func (s *Spec) Finish(err error) error {
	if err = errors.Join(s.err, err); err != nil {
		return err
	}
	for _, a := range s.Node.Attrs {
		if !s.read[a.Name] {
			return fmt.Errorf("unsupported attribute %q", a.Name)
		}
	}
	return nil
}

func attr[T any](s *Spec, name string, fallback T) T {
	s.read[name] = true
	a := s.Node.Attr(name)
	if a == nil {
		return fallback
	}
	value, ok := a.Value.(T)
	if !ok {
		s.err = fmt.Errorf("attribute %q has the wrong type", name)
		return fallback
	}
	return value
}

// Has reports whether the node carries the attribute.
func (s *Spec) Has(name string) bool { return s.Node.Attr(name) != nil }

// Require fails the build unless the node carries these attributes.
func (s *Spec) Require(names ...string) {
	for _, name := range names {
		if !s.Has(name) {
			s.err = fmt.Errorf("attribute %q is missing", name)
		}
	}
}

// Ignore accepts attributes that cannot change the result.
func (s *Spec) Ignore(names ...string) {
	for _, name := range names {
		s.read[name] = true
	}
}

// Int returns an integer attribute.
func (s *Spec) Int(name string, fallback int) int { return int(attr(s, name, int64(fallback))) }

// Bool returns an integer attribute that is a switch.
func (s *Spec) Bool(name string, fallback bool) bool {
	if !s.Has(name) {
		return fallback
	}
	return s.Int(name, 0) != 0
}

// Float returns a float attribute.
func (s *Spec) Float(name string, fallback float32) float32 { return attr(s, name, fallback) }

// Choice returns a string attribute that must be one of the options. The first is the default.
func (s *Spec) Choice(name string, options ...string) string {
	value := attr(s, name, options[0])
	if !slices.Contains(options, value) {
		s.err = fmt.Errorf("unsupported %s %q", name, value)
		return options[0]
	}
	return value
}

// Ints returns a list of integers, or nil.
func (s *Spec) Ints(name string) []int {
	attr[[]int64](s, name, nil)
	return s.Node.Ints(name)
}

// Const returns input i when it is known before the run, and otherwise nil.
func (s *Spec) Const(i int) *tensor.Tensor {
	if v := s.Node.Input(i); v != nil {
		return v.Const
	}
	return nil
}

// intsArgument reads a list that was an attribute until the opset since, in which it became an input.
// The function returns nil when the node has no such list.
func (s *Spec) intsArgument(name string, input, since int) func(c *Call) []int {
	if s.Opset >= since {
		return func(c *Call) []int { return c.intsOf(c.Input(input)) }
	}
	if s.Node.Input(input) != nil {
		s.err = fmt.Errorf("%s must be an attribute before opset %d", name, since)
	}
	list := s.Ints(name)
	return func(*Call) []int { return list }
}
