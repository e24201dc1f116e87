// Command vector generates the elementwise and row kernels.
package main

//go:generate go run . -out ../../vector_amd64.s -stubs ../../vector_stubs_amd64.go -pkg kernels

import (
	"math"
	"strings"

	b "github.com/mmcloughlin/avo/build"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

func main() {
	simd.LaneNumbers()
	for _, isa := range simd.All {
		machine{x86{isa}}.routines()
	}
	x86{simd.AVX2}.transposeStrip()
	x86{simd.AVX2}.halves()
	b.Generate()

	t := &arm{}
	machine{t}.routines()
	t.transposeStrip()
	t.halves()
	neon.Generate("vector")
}

func (m machine) routines() {
	m.elementwise()
	m.rows()
	m.quantize()
	m.dequantize()
}

func (m machine) elementwise() {
	m.pairs("add", m.add)
	m.pairs("sub", m.sub)
	m.pairs("mul", m.mul)
	m.pairs("div", m.div)
	m.pairs("prelu", m.prelu)
	m.each("sqrt", func(x value) value { return m.unary(squareRoot, x) })
	m.each("exp", m.exp)
	m.each("erf", m.erf)
	m.each("tanh", m.tanh)
	m.each("sigmoid", m.sigmoid)
	m.each("hardSwish", m.hardSwish)
	m.each("gelu", m.gelu)
	m.each("geluTanh", m.geluTanh)
	m.eachWith("clamp", "lo hi", func(x value, p []value) value { return m.clamp(x, p[0], p[1]) })
	m.eachWith("between", "lo hi", func(x value, p []value) value {
		return m.ifBelow(p[0], x, m.ifBelow(x, p[1], m.constant(1), m.constant(0)), m.constant(0))
	})
	m.eachWith("affine", "scale shift", func(x value, p []value) value { return m.mulAdd(x, p[0], p[1]) })
	m.eachWith("hardSigmoid", "alpha beta", func(x value, p []value) value { return m.hardSigmoid(x, p[0], p[1]) })
	m.eachWith("swish", "alpha", func(x value, p []value) value { return m.mul(x, m.sigmoid(m.mul(x, p[0]))) })
	m.eachWith("fakeQuantize", "scale lo hi", func(x value, p []value) value {
		return m.mul(m.unary(toFloats, m.steps(x, p[0], p[1], p[2])), p[0])
	})
}

// pairs emits a routine with three loops: for two full operands, and for either being a single value.
func (m machine) pairs(name string, f func(x, y value) value) {
	m.begin(name, "func(dst, x, y []float32)")
	dst, x, y, n := m.base("dst"), m.base("x"), m.base("y"), m.length("dst")
	loop := func(label string, body func(span) value) {
		m.loop(label, n, func(s span) { s.store(dst, body(s)) })
		m.end()
	}
	m.byLengths(n, func() {
		loop("both", func(s span) value { return f(s.load(x), s.load(y)) })
	}, func() {
		left := m.firstOf(x)
		loop("oneX", func(s span) value { return f(left, s.load(y)) })
	}, func() {
		right := m.firstOf(y)
		loop("oneY", func(s span) value { return f(s.load(x), right) })
	})
}

func (m machine) each(name string, f func(x value) value) {
	m.eachWith(name, "", func(x value, _ []value) value { return f(x) })
}

// eachWith emits a routine that maps src to dst, given the float parameters that are listed.
func (m machine) eachWith(name, parameters string, f func(x value, parameters []value) value) {
	signature := "func(dst, src []float32"
	for p := range strings.FieldsSeq(parameters) {
		signature += ", " + p + " float32"
	}
	m.begin(name, signature+")")
	var values []value
	for p := range strings.FieldsSeq(parameters) {
		values = append(values, m.scalar(p))
	}
	dst, src := m.base("dst"), m.base("src")
	m.loop("each", m.length("src"), func(s span) { s.store(dst, f(s.load(src), values)) })
	m.end()
}

func (m machine) rows() {
	m.reduction("sum", 0, addFloats)
	m.reduction("least", math.Inf(1), minNumber)
	m.reduction("greatest", math.Inf(-1), maxNumber)
	m.squaredDistance()
	m.dot()
	m.expSum()
	m.normalize()
}

func (m machine) reduction(name string, identity float64, combine instruction) {
	m.begin(name, "func(src []float32) float32")
	src := m.base("src")
	m.endWith(m.fold(m.length("src"), identity, combine, func(s span) value { return s.load(src) }))
}

func (m machine) squaredDistance() {
	m.begin("squaredDistance", "func(src []float32, centre float32) float32")
	src, centre := m.base("src"), m.scalar("centre")
	m.endWith(m.fold(m.length("src"), 0, addFloats, func(s span) value {
		d := m.sub(s.load(src), centre)
		return m.mul(d, d)
	}))
}

func (m machine) dot() {
	m.begin("dot", "func(x, y []float32) float32")
	x, y := m.base("x"), m.base("y")
	m.endWith(m.fold(m.length("x"), 0, addFloats, func(s span) value { return m.mul(s.load(x), s.load(y)) }))
}

func (m machine) expSum() {
	m.begin("expSum", "func(dst, src []float32, peak float32) float32")
	dst, src, peak := m.base("dst"), m.base("src"), m.scalar("peak")
	m.endWith(m.fold(m.length("src"), 0, addFloats, func(s span) value {
		term := m.softmaxTerm(m.sub(s.load(src), peak))
		s.store(dst, term)
		return term
	}))
}

func (m machine) normalize() {
	m.begin("normalize", "func(dst, src, gamma, beta []float32, centre, factor float32)")
	dst, src, gamma, beta := m.base("dst"), m.base("src"), m.base("gamma"), m.base("beta")
	centre, factor := m.scalar("centre"), m.scalar("factor")
	m.loop("each", m.length("src"), func(s span) {
		s.store(dst, m.mulAdd(m.mul(m.sub(s.load(src), centre), factor), s.load(gamma), s.load(beta)))
	})
	m.end()
}

// quantizer begins the routine that quantizes whole vectors, and returns its arithmetic. Each target has its own
// way to store the bytes.
func (m machine) quantizer() func(x value) value {
	m.begin("quantize", "func(dst []byte, src []float32, scale, lo, hi float32, zero int32)")
	scale, lo, hi, offset := m.scalar("scale"), m.scalar("lo"), m.scalar("hi"), m.scalar("zero")
	return func(x value) value { return m.binary(addIntegers, m.steps(x, scale, lo, hi), offset) }
}

// dequantizer is the reverse of quantizer.
func (m machine) dequantizer() func(q value) value {
	m.begin("dequantize", "func(dst []float32, src []byte, scale float32, zero, flip int32)")
	scale, offset, flip := m.scalar("scale"), m.scalar("zero"), m.scalar("flip")
	return func(q value) value {
		return m.mul(m.unary(toFloats, m.binary(subIntegers, m.binary(xor, q, flip), offset)), scale)
	}
}

// The routines that only move bits have nothing but their signatures in common.
const (
	widenSignature  = "func(dst []float32, src []uint16)"
	narrowSignature = "func(dst []uint16, src []float32)"
	// transposeStrip turns blocks of 8 by 8 that lie side by side in the source.
	transposeSignature = "func(dst *float32, dstStride int, src *float32, srcStride, blocks int)"
)
