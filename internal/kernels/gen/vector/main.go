// Command vector generates the elementwise and row kernels.
package main

//go:generate go run . -out ../../vector_amd64.s -stubs ../../vector_stubs_amd64.go -pkg kernels

import (
	"math"
	"strings"

	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

func main() {
	declareLaneNumbers()
	for _, isa := range simd.All {
		m := machine{isa}
		m.elementwise()
		m.rows()
		m.quantize()
		m.dequantize()
	}
	machine{simd.AVX2}.transposeStrip()
	machine{simd.AVX2}.halves()
	b.Generate()
}

func (m machine) elementwise() {
	m.pairs("add", m.add)
	m.pairs("sub", m.sub)
	m.pairs("mul", m.mul)
	m.pairs("div", m.div)
	m.pairs("prelu", m.prelu)
	m.each("sqrt", func(x value) value { return m.unary(b.VSQRTPS, x) })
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
		return m.mul(m.unary(b.VCVTDQ2PS, m.steps(x, p[0], p[1], p[2])), p[0])
	})
}

// pairs emits a routine with three loops: for two full operands, and for either being a single value.
func (m machine) pairs(name string, f func(x, y value) value) {
	m.begin(name, "func(dst, x, y []float32)")
	dst, x, y, n := base("dst"), base("x"), base("y"), length("dst")
	b.CMPQ(length("x"), n)
	b.JNE(op.LabelRef("oneX"))
	b.CMPQ(length("y"), n)
	b.JNE(op.LabelRef("oneY"))
	m.loop("both", n, func(s span) { s.store(dst, f(s.load(x), s.load(y))) })
	end()
	b.Label("oneX")
	left := m.broadcast(op.Mem{Base: x})
	m.loop("oneX", n, func(s span) { s.store(dst, f(left, s.load(y))) })
	end()
	b.Label("oneY")
	right := m.broadcast(op.Mem{Base: y})
	m.loop("oneY", n, func(s span) { s.store(dst, f(s.load(x), right)) })
	end()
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
	dst, src := base("dst"), base("src")
	m.loop("each", length("src"), func(s span) { s.store(dst, f(s.load(src), values)) })
	end()
}

func (m machine) rows() {
	m.reduction("sum", 0, b.VADDPS)
	m.reduction("least", math.Inf(1), b.VMINPS)
	m.reduction("greatest", math.Inf(-1), b.VMAXPS)
	m.squaredDistance()
	m.dot()
	m.expSum()
	m.normalize()
}

func (m machine) reduction(name string, identity float64, combine func(...op.Op)) {
	m.begin(name, "func(src []float32) float32")
	src := base("src")
	endWith(m.fold(length("src"), identity, combine, func(s span) value { return s.load(src) }))
}

func (m machine) squaredDistance() {
	m.begin("squaredDistance", "func(src []float32, centre float32) float32")
	src, centre := base("src"), m.scalar("centre")
	endWith(m.fold(length("src"), 0, b.VADDPS, func(s span) value {
		d := m.sub(s.load(src), centre)
		return m.mul(d, d)
	}))
}

func (m machine) dot() {
	m.begin("dot", "func(x, y []float32) float32")
	x, y := base("x"), base("y")
	endWith(m.fold(length("x"), 0, b.VADDPS, func(s span) value { return m.mul(s.load(x), s.load(y)) }))
}

func (m machine) expSum() {
	m.begin("expSum", "func(dst, src []float32, peak float32) float32")
	dst, src, peak := base("dst"), base("src"), m.scalar("peak")
	endWith(m.fold(length("src"), 0, b.VADDPS, func(s span) value {
		term := m.softmaxTerm(m.sub(s.load(src), peak))
		s.store(dst, term)
		return term
	}))
}

func (m machine) normalize() {
	m.begin("normalize", "func(dst, src, gamma, beta []float32, centre, factor float32)")
	dst, src, gamma, beta := base("dst"), base("src"), base("gamma"), base("beta")
	centre, factor := m.scalar("centre"), m.scalar("factor")
	m.loop("each", length("src"), func(s span) {
		s.store(dst, m.mulAdd(m.mul(m.sub(s.load(src), centre), factor), s.load(gamma), s.load(beta)))
	})
	end()
}

// quantize and dequantize handle whole vectors only, since AVX2 cannot mask bytes.
func (m machine) quantize() {
	m.begin("quantize", "func(dst []byte, src []float32, scale, lo, hi float32, zero int32)")
	dst, src := base("dst"), base("src")
	scale, lo, hi, offset := m.scalar("scale"), m.scalar("lo"), m.scalar("hi"), m.scalar("zero")
	m.whole("each", zero(), length("src"), 1, func(s span) {
		q := m.binary(b.VPADDD, m.steps(s.load(src), scale, lo, hi), offset)
		m.storeLowBytes(op.Mem{Base: dst, Index: s.index, Scale: 1}, q)
	})
	end()
}

func (m machine) storeLowBytes(to op.Mem, q value) {
	if m.wide() {
		b.VPMOVDB(q[0], to)
		return
	}
	v, high := m.binary(b.VANDPS, q, m.bits(0xff))[0].(reg.VecVirtual), b.XMM()
	b.VEXTRACTI128(op.U8(1), v, high)
	b.VPACKUSDW(high, v.AsX(), high)
	b.VPACKUSWB(high, high, high)
	b.VMOVQ(high, to)
}

func (m machine) dequantize() {
	m.begin("dequantize", "func(dst []float32, src []byte, scale float32, zero, flip int32)")
	dst, src := base("dst"), base("src")
	scale, offset, flip := m.scalar("scale"), m.scalar("zero"), m.scalar("flip")
	m.whole("each", zero(), length("src"), 1, func(s span) {
		q := m.fresh()
		b.VPMOVZXBD(op.Mem{Base: src, Index: s.index, Scale: 1}, q[0])
		steps := m.binary(b.VPSUBD, m.binary(b.VXORPS, q, flip), offset)
		s.store(dst, m.mul(m.unary(b.VCVTDQ2PS, steps), scale))
	})
	end()
}

// halves converts whole vectors to and from float16 with F16C, which every CPU with AVX2 has.
func (m machine) halves() {
	m.begin("widenHalves", "func(dst []float32, src []uint16)")
	dst, src := base("dst"), base("src")
	m.whole("each", zero(), length("src"), 1, func(s span) {
		wide := m.fresh()
		b.VCVTPH2PS(op.Mem{Base: src, Index: s.index, Scale: 2}, wide[0])
		s.store(dst, wide)
	})
	end()

	const nearestEven = 0
	m.begin("narrowHalves", "func(dst []uint16, src []float32)")
	dst, src = base("dst"), base("src")
	m.whole("each", zero(), length("src"), 1, func(s span) {
		b.VCVTPS2PH(op.U8(nearestEven), s.load(src)[0], op.Mem{Base: dst, Index: s.index, Scale: 2})
	})
	end()
}
