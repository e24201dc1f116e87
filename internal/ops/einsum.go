package ops

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

func init() { register("Einsum", 12, buildEinsum) }

var einsumEquation = func() *regexp.Regexp {
	const term = `[a-zA-Z]*(\.\.\.)?[a-zA-Z]*`
	return regexp.MustCompile(`^` + term + `(,` + term + `)*(->` + term + `)?$`)
}()

// einsumOperand is a tensor with a label for each axis. A label is a letter or, for an axis that an ellipsis
// covers, its negative position from the end of the ellipsis.
type einsumOperand struct {
	*tensor.Tensor
	labels []int
}

// einsum is one evaluation of an equation.
type einsum struct {
	call     *Call
	operands []einsumOperand
	sizes    map[int]int
}

func buildEinsum(s *Spec) (Kernel, error) {
	s.Require("equation")
	equation := strings.ReplaceAll(attr(s, "equation", ""), " ", "")
	left, right, explicit := strings.Cut(equation, "->")
	terms := strings.Split(left, ",")
	if !einsumEquation.MatchString(equation) || len(terms) != len(s.Node.Inputs()) {
		return nil, fmt.Errorf("%q is not an equation for %s", equation, text.Count(len(s.Node.Inputs()), "input"))
	}
	if !explicit {
		right = impliedTerm(left)
	}
	for _, letter := range right {
		if letter != '.' && (strings.Count(right, string(letter)) > 1 || !strings.ContainsRune(left, letter)) {
			return nil, fmt.Errorf("the output label %c of %q is repeated, or is in no input", letter, equation)
		}
	}
	return func(c *Call) error {
		e := einsum{call: c, sizes: map[int]int{}}
		spare, err := e.bind(terms)
		if err == nil {
			e.evaluate(termLabels(right, spare))
		}
		return err
	}, nil
}

// impliedTerm is the output of an equation without one: the ellipsis, then the letters used once, in order.
func impliedTerm(inputs string) string {
	term := "..."
	for letter := 'A'; letter <= 'z'; letter++ {
		if strings.Count(inputs, string(letter)) == 1 {
			term += string(letter)
		}
	}
	return term
}

// termLabels lists the labels of a term whose ellipsis, if it has one, covers spare axes.
func termLabels(term string, spare int) (labels []int) {
	for _, letter := range strings.Replace(term, "...", ".", 1) {
		if letter != '.' {
			labels = append(labels, int(letter))
			continue
		}
		for label := -spare; label < 0; label++ {
			labels = append(labels, label)
		}
	}
	return labels
}

// bind labels the inputs, and returns the most axes that an ellipsis covers.
func (e *einsum) bind(terms []string) (most int, err error) {
	wide := tensor.Int64
	if t := e.call.In[0].Type; t == tensor.Float64 {
		wide = t
	} else if t.IsFloat() {
		wide = tensor.Float32
	}
	for i, in := range e.call.In {
		spare := in.Rank() - len(termLabels(terms[i], 0))
		labels := termLabels(terms[i], spare)
		if len(labels) != in.Rank() {
			return 0, fmt.Errorf("the term %q does not suit the input %s", terms[i], in)
		}
		for axis, label := range labels {
			if size, seen := e.sizes[label]; !seen || size == 1 {
				e.sizes[label] = in.Shape[axis]
			} else if in.Shape[axis] != 1 && in.Shape[axis] != size {
				return 0, fmt.Errorf("axis %d of the input %s must have size %d", axis, in, size)
			}
		}
		e.operands, most = append(e.operands, einsumOperand{tensor.Cast(in, wide), labels}), max(most, spare)
	}
	return most, nil
}

// evaluate multiplies the operands from left to right, summing over each label once nothing later needs it.
func (e *einsum) evaluate(output []int) {
	result, rest := e.operands[0], e.operands[1:]
	if len(rest) == 0 {
		rest = []einsumOperand{{Tensor: tensor.Cast(tensor.Scalar(true), result.Type)}}
	}
	for i, next := range rest {
		needed := slices.Clone(output)
		for _, later := range rest[i+1:] {
			needed = append(needed, later.labels...)
		}
		result = e.contract(result, next, needed)
	}
	y := e.arrange(result, output)
	tensor.CastInto(e.call.Output(0, e.call.In[0].Type, y.Shape...), y)
}

func (e *einsum) shape(labels []int) []int {
	shape := e.call.ints(len(labels))
	for i, label := range labels {
		shape[i] = e.sizes[label]
	}
	return shape
}

// arrange lays x out with one axis for each label. It takes the diagonal of a repeated label, and stretches x
// over a label that it lacks.
func (e *einsum) arrange(x einsumOperand, labels []int) *tensor.Tensor {
	c, shape := e.call, e.shape(labels)
	if slices.Equal(x.labels, labels) && slices.Equal(x.Shape, shape) {
		return x.Tensor
	}
	strides := c.ints(len(labels))
	for axis, stride := range c.broadcastStrides(x.Shape, x.Rank()) {
		strides[slices.Index(labels, x.labels[axis])] += stride
	}
	y := c.scratchTensor(x.Type, shape...)
	c.copyStrided(y, x.Tensor, shape, strides, 0)
	return y
}

// contract turns the product of two operands into a batch of matrix products.
func (e *einsum) contract(a, b einsumOperand, needed []int) einsumOperand {
	var batch, rows, cols, summed []int
	all := slices.Concat(a.labels, b.labels)
	for i, label := range all {
		switch inA, inB := slices.Contains(a.labels, label), slices.Contains(b.labels, label); {
		case slices.Index(all, label) < i:
		case !slices.Contains(needed, label):
			summed = append(summed, label)
		case inA && inB:
			batch = append(batch, label)
		case inA:
			rows = append(rows, label)
		default:
			cols = append(cols, label)
		}
	}
	left, right := e.arrange(a, slices.Concat(batch, rows, summed)), e.arrange(b, slices.Concat(batch, summed, cols))
	labels := slices.Concat(batch, rows, cols)
	y := e.call.scratchTensor(a.Type, e.shape(labels)...)
	multiplyBatch(y, left, right, tensor.Count(e.shape(rows)), tensor.Count(e.shape(summed)), tensor.Count(e.shape(cols)), e.call.Threads)
	return einsumOperand{y, labels}
}

// multiplyBatch fills y with the products of the m x k matrices in a and the k x n matrices in b.
func multiplyBatch(y, a, b *tensor.Tensor, m, k, n, threads int) {
	switch {
	case y.Type == tensor.Int64:
		multiplyPlainly[int64](y, a, b, m, k, n)
	case y.Type == tensor.Float64:
		multiplyPlainly[float64](y, a, b, m, k, n)
	case m*k*n < 64:
		// Tiny matrices, as in an elementwise product, are not worth tiling.
		multiplyPlainly[float32](y, a, b, m, k, n)
	default:
		for i := range y.Len() / (m * n) {
			kernels.Product{
				A: kernels.Dense(tensor.Data[float32](a)[i*m*k:], m, k), B: kernels.Dense(tensor.Data[float32](b)[i*k*n:], k, n),
				C: tensor.Data[float32](y)[i*m*n:],
			}.Run(threads)
		}
	}
}

func multiplyPlainly[T tensor.Number](y, a, b *tensor.Tensor, m, k, n int) {
	out, right := tensor.Data[T](y), tensor.Data[T](b)
	clear(out)
	for i, v := range tensor.Data[T](a) {
		row := out[i/k*n:][:n]
		for j, w := range right[(i/(m*k)*k+i%k)*n:][:n] {
			row[j] += v * w
		}
	}
}
