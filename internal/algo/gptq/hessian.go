package gptq

import (
	"cmp"
	"math"
	"slices"

	"qtool/internal/kernels"
)

// Hessian sums the products of every two inputs of a layer, separately for each group of a convolution.
// The squared error of the layer's output is a quadratic form in the errors of its weights, and this is its matrix.
type Hessian struct {
	inputs, groups, threads int
	// sums holds the upper triangle of each group's matrix.
	sums    []float32
	pending []float32
}

// rowsAtOnce is how many rows are gathered for one pass over the sums, and panelRows how many rows of the
// sums one product adds to. Narrow panels waste less work below the diagonal.
const rowsAtOnce, panelRows = 256, 192

// NewHessian returns an empty Hessian for groups that each read the given number of inputs.
func NewHessian(inputs, groups, threads int) *Hessian {
	return &Hessian{inputs: inputs, groups: groups, threads: threads, sums: make([]float32, groups*inputs*inputs)}
}

// Add takes rows that each hold the inputs of all groups. It leaves out those that are not finite.
func (h *Hessian) Add(rows []float32) {
	width := h.inputs * h.groups
	for row := range slices.Chunk(rows, width) {
		if kernels.NextOutside(row, -largestInput, largestInput) < width {
			continue
		}
		h.pending = append(h.pending, row...)
		if len(h.pending) == rowsAtOnce*width {
			h.flush()
		}
	}
}

// largestInput keeps sums of squares within float32.
const largestInput = 1e15

func (h *Hessian) flush() {
	n, width := h.inputs, h.inputs*h.groups
	rows := len(h.pending) / width
	for g := 0; g < h.groups && rows > 0; g++ {
		for lo := 0; lo < n; lo += panelRows {
			columns := func(count int) kernels.Matrix {
				return kernels.Matrix{Data: h.pending[g*n+lo:], Rows: rows, Cols: count, RowStride: width, ColStride: 1}
			}
			kernels.Product{A: columns(min(panelRows, n-lo)).T(), B: columns(n - lo),
				C: h.sums[(g*n+lo)*n+lo:], Stride: n, Accumulate: true}.Run(h.threads)
		}
	}
	h.pending = h.pending[:0]
}

// Feedback says how the weights of one group make up for each other's rounding errors.
type Feedback struct {
	// order lists the inputs from the weakest, which is rounded last, to the strongest.
	order []int
	// Above its diagonal, row i of shares says how much of each stronger input's error order[i] takes up.
	shares []float32
	// cost is what a unit of squared error at each input adds to the output's, once weaker inputs have done their part.
	cost []float32
}

// Damping is what is added to each entry of a Hessian's diagonal, as shares of that entry, of the median of those that
// are not zero, and of their mean. The more there is, the less the result trusts the samples and the nearer it stays to
// the weights themselves.
type Damping struct{ Own, Median, Mean float32 }

// leastDamping is a share of the mean that keeps an input which was always zero from a pivot of zero.
const leastDamping = 1e-6

// Factor returns the feedback of each group.
func (h *Hessian) Factor(damping Damping) []*Feedback {
	h.flush()
	feedback, size := make([]*Feedback, h.groups), h.inputs*h.inputs
	for g := range feedback {
		// Rounding in float32 can leave a pivot negative, and more damping cures that.
		for d := damping; feedback[g] == nil; d.Mean = 10 * max(d.Mean, leastDamping) {
			feedback[g] = factor(h.sums[g*size:][:size], h.inputs, d, h.threads)
		}
	}
	return feedback
}

func factor(sums []float32, n int, damping Damping, threads int) *Feedback {
	f := &Feedback{order: make([]int, n), shares: make([]float32, n*n), cost: make([]float32, n)}
	trace := 0.0
	for i := range n {
		f.order[i], trace = i, trace+float64(sums[i*n+i])
	}
	slices.SortStableFunc(f.order, func(a, b int) int { return cmp.Compare(sums[a*n+a], sums[b*n+b]) })
	// Samples that say nothing of the inputs leave the identity, which is plain rounding.
	scale := float32(float64(n) / trace)
	usable := scale > 0 && scale < math.MaxFloat32
	for i, a := range f.order {
		for j := i; j < n && usable; j++ {
			b := f.order[j]
			f.shares[i*n+j] = sums[min(a, b)*n+max(a, b)] * scale
		}
	}
	silent := 0
	for silent < n-1 && f.shares[silent*(n+1)] == 0 {
		silent++
	}
	common := max(damping.Mean, leastDamping) + damping.Median*f.shares[(silent+n)/2*(n+1)]
	for i := range n {
		f.shares[i*n+i] += damping.Own*f.shares[i*n+i] + common
	}
	if !f.eliminate(0, n, common/2, threads) {
		return nil
	}
	for i, input := range f.order {
		row := f.shares[i*n+i : (i+1)*n]
		f.cost[input] = row[0]
		kernels.Affine(row, row, 1/row[0], 0)
	}
	return f
}

// eliminate is Cholesky's method without its square roots, on rows lo to hi, halved until nearly all the work
// is matrix products. The multipliers go below the diagonal. It fails on a pivot that the damping rules out.
func (f *Feedback) eliminate(lo, hi int, leastPivot float32, threads int) bool {
	n := len(f.order)
	if hi-lo == 1 {
		pivot := f.shares[lo*n+lo]
		for j := hi; j < n; j++ {
			f.shares[j*n+lo] = -f.shares[lo*n+j] / pivot
		}
		return pivot >= leastPivot
	}
	mid := (lo + hi) / 2
	if !f.eliminate(lo, mid, leastPivot, threads) {
		return false
	}
	kernels.Product{A: f.part(mid, hi, lo, mid), B: f.part(lo, mid, mid, n), C: f.shares[mid*n+mid:], Stride: n, Accumulate: true}.Run(threads)
	return f.eliminate(mid, hi, leastPivot, threads)
}

func (f *Feedback) part(top, bottom, left, right int) kernels.Matrix {
	n := len(f.order)
	return kernels.Matrix{Data: f.shares[top*n+left:], Rows: bottom - top, Cols: right - left, RowStride: n, ColStride: 1}
}

// Cost returns what a unit of squared error at each input adds to the output's.
func (f *Feedback) Cost() []float32 { return f.cost }

// Rescale turns f into the feedback for weights whose inputs were each multiplied by a factor, while the
// activations were divided by it.
func (f *Feedback) Rescale(factors []float32) {
	n := len(f.order)
	inverses := make([]float32, n)
	for i, input := range f.order {
		inverses[i] = 1 / factors[input]
		f.cost[input] *= inverses[i] * inverses[i]
	}
	for i, input := range f.order {
		row := f.shares[i*n+i : (i+1)*n]
		kernels.Mul(row, row, inverses[i:])
		kernels.Affine(row, row, factors[input], 0)
	}
}
