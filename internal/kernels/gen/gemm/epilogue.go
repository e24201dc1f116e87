package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

// finish applies the epilogue and stores the sums.
func (t *tile) finish() {
	t.lastVector = t.isa.First(t.columnsLeft(), (t.vectors-1)*t.isa.Lanes())
	if t.integer {
		t.finishIntegers()
	} else {
		t.ifSet("accumulate", func() { t.withMatrix("c", VADDPS) })
	}
	t.ifGiven("rowBias", func() { t.withRows("rowBias", VADDPS) })
	t.ifGiven("colBias", func() { t.withColumns("colBias", VADDPS) })
	t.ifGiven("residual", func() { t.withMatrix("residual", VADDPS) })
	t.ifSet("clamp", t.clamp)
	if t.isa.SlowMaskedStores() {
		CMPQ(t.columnsLeft(), Imm(uint64(t.vectors*t.isa.Lanes())))
		JL(LabelRef(t.label("ragged")))
		t.store(t.isa.Whole())
		Label(t.label("ragged"))
	}
	t.store(t.lastVector)
}

// store writes the sums, and goes on to the next panel or returns.
func (t *tile) store(last simd.Lanes) {
	stored := *t
	stored.lastVector = last
	stored.eachElement("c", func(l simd.Lanes, sum reg.VecVirtual, at Mem) { l.Store(sum, at) })
	if t.vectors == panelVectors {
		ADDQ(Imm(uint64(panelVectors*t.isa.Lanes())), t.column)
		CMPQ(t.column, t.args.Field("cols"))
		JL(LabelRef(t.label("panel")))
	}
	VZEROUPPER()
	RET()
}

func (t *tile) lanes(vector int) simd.Lanes {
	if vector == t.vectors-1 {
		return t.lastVector
	}
	return t.isa.Whole()
}

// eachElement pairs each sum with its place in a field that is laid out like C.
func (t *tile) eachElement(field string, do func(l simd.Lanes, sum reg.VecVirtual, at Mem)) {
	row, stride := t.atColumn(field), t.args.Bytes("cStride")
	for _, sums := range t.sums {
		for v, sum := range sums {
			do(t.lanes(v), sum, Mem{Base: row, Disp: v * t.isa.Bytes})
		}
		ADDQ(stride, row)
	}
}

// withMatrix, withRows and withColumns combine each sum with its element of a field.
func (t *tile) withMatrix(field string, combine func(...Op)) {
	t.eachElement(field, func(l simd.Lanes, sum reg.VecVirtual, at Mem) { combine(l.Load(at), sum, sum) })
}

func (t *tile) withRows(field string, combine func(...Op)) {
	base := t.args.Base(field)
	for r, sums := range t.sums {
		value := t.isa.Splat(Mem{Base: base, Disp: 4 * r})
		for _, sum := range sums {
			combine(value, sum, sum)
		}
	}
}

func (t *tile) withColumns(field string, combine func(...Op)) {
	base := t.atColumn(field)
	for v := range t.vectors {
		values := t.lanes(v).Load(Mem{Base: base, Disp: v * t.isa.Bytes})
		for _, sums := range t.sums {
			combine(values, sums[v], sums[v])
		}
	}
}

// clamp orders its operands so that NaN passes through.
func (t *tile) clamp() {
	lo, hi := t.isa.Splat(t.args.Field("lo")), t.isa.Splat(t.args.Field("hi"))
	for _, sums := range t.sums {
		for _, sum := range sums {
			VMAXPS(sum, lo, sum)
			VMINPS(sum, hi, sum)
		}
	}
}

func (t *tile) ifSet(flag string, body func()) {
	CMPB(t.args.Field(flag), Imm(0))
	t.unlessEqual(flag, body)
}

func (t *tile) ifGiven(slice string, body func()) {
	CMPQ(t.args.Len(slice), Imm(0))
	t.unlessEqual(slice, body)
}

func (t *tile) unlessEqual(name string, body func()) {
	JE(LabelRef(t.label("after_" + name)))
	body()
	Label(t.label("after_" + name))
}
