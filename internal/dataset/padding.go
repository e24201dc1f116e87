package dataset

import (
	"fmt"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// findMask returns the position of the input that marks padding, or -1.
func findMask(inputs []*ir.Value, name string) (int, error) {
	names := inputNames(inputs)
	switch name {
	case "none":
		return -1, nil
	case "":
		return soleMask(inputs), nil
	}
	i := slices.Index(names, name)
	if i < 0 {
		return 0, fmt.Errorf("--mask: the model has no input %q%s", name, text.Suggest(name, names))
	}
	if t := inputs[i].Type; t.Shape != nil && t.Rank() != 2 {
		return 0, fmt.Errorf("--mask: input %q is %s, and a mask is [batch length]", name, describe(t))
	}
	return i, nil
}

// soleMask goes by names, because token type ids look just like a mask. A "padding mask" has the opposite sense.
func soleMask(inputs []*ir.Value) int {
	found := -1
	for i, input := range inputs {
		name, t := strings.ToLower(input.Name), input.Type
		if !strings.Contains(name, "mask") || strings.Contains(name, "pad") || t.Rank() != 2 || !t.Elem.IsInteger() && t.Elem != tensor.Bool {
			continue
		}
		if found >= 0 {
			return -1
		}
		found = i
	}
	return found
}

// Padding takes the padded positions of a sample out of its tensors. Each worker needs its own.
type Padding struct {
	input int
	// kept holds the first and the end of each row's real positions. It is empty when nothing is padded.
	kept           [][2]int
	length, total  int
	mask, stripped buffers
}

// NewPadding returns a Padding for the set's feeds.
func (s *Set) NewPadding() *Padding { return &Padding{input: s.source.mask - 1} }

// Find reads a feed's mask. Unless each row is one run of ones among zeros, nothing is taken to be padded.
func (p *Padding) Find(feed []*tensor.Tensor) {
	p.kept, p.total, p.mask.used = p.kept[:0], 0, 0
	if p.input < 0 || feed[p.input].Rank() != 2 || feed[p.input].Len() == 0 || !tensor.Castable(feed[p.input].Type) {
		return
	}
	mask := p.mask.tensor(tensor.Float32, feed[p.input].Shape...)
	tensor.CastInto(mask, feed[p.input])
	p.length = mask.Shape[1]
	for row := range slices.Chunk(tensor.Data[float32](mask), p.length) {
		first := skipEqual(row, 0, 0)
		end := skipEqual(row, first, 1)
		if skipEqual(row, end, 0) < len(row) {
			p.kept = p.kept[:0]
			return
		}
		p.kept, p.total = append(p.kept, [2]int{first, end}), p.total+end-first
	}
	if p.total == 0 || p.total == mask.Len() {
		p.kept = p.kept[:0]
	}
}

func skipEqual(row []float32, i int, v float32) int {
	for i < len(row) && row[i] == v {
		i++
	}
	return i
}

// Strip returns t without its padded positions when its leading axes are those of the mask, and otherwise t itself.
// [batch, length, ...] becomes [1, kept, ...], and [batch*length, width] becomes [kept, width].
// The result is valid until the next call.
func (p *Padding) Strip(t *tensor.Tensor) *tensor.Tensor {
	batch := len(p.kept)
	if batch == 0 || t.Rank() < 2 || t.Type.Size() == 0 {
		return t
	}
	// Where a later axis is as long, there is no telling which of the two runs over positions.
	separate := t.Rank() > 2 && t.Shape[0] == batch && t.Shape[1] == p.length && !slices.Contains(t.Shape[2:], p.length)
	if !separate && (t.Rank() != 2 || t.Shape[0] != batch*p.length) {
		return t
	}
	p.stripped.used = 0
	out := p.stripped.tensor(t.Type, t.Shape...)
	if separate {
		out.Shape[0], out.Shape[1] = 1, p.total
	} else {
		out.Shape[0] = p.total
	}
	size := len(t.Bytes) / (batch * p.length)
	out.Bytes = out.Bytes[:0]
	for row, run := range p.kept {
		out.Bytes = append(out.Bytes, t.Bytes[(row*p.length+run[0])*size:(row*p.length+run[1])*size]...)
	}
	return out
}
