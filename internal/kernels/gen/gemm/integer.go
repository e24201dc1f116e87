package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

// These agree with the encodings in the kernels package.
const (
	int16Pairs = 1
	signedRows = 2
)

// integerSteps branches to the loop for the operands' encoding. Only AVX-512 has those for bytes.
func (t *tile) integerSteps(count reg.Register, a rows, b reg.Register) {
	sums, done := t.args.Within("integerSums"), LabelRef(t.label("stepped"))
	if t.isa == simd.AVX512 {
		CMPB(sums.Field("encoding"), Imm(int16Pairs))
		t.unlessEqual("bytes", func() {
			CMPB(sums.Field("vnni"), Imm(0))
			t.unlessEqual("vnni", func() {
				t.byteSteps("vnni", count, a, b, func(signed, unsigned Op, sum reg.VecVirtual) { VPDPBUSD(signed, unsigned, sum) })
			})
			ones := t.isa.Vector()
			VPBROADCASTW(simd.Copy(U32(1)).(reg.GPVirtual).As32(), ones)
			t.byteSteps("narrow", count, a, b, func(signed, unsigned Op, sum reg.VecVirtual) {
				product := t.isa.Vector()
				VPMADDUBSW(signed, unsigned, product)
				VPMADDWD(ones, product, product)
				VPADDD(product, sum, sum)
			})
		})
	}
	t.steps("pairs", count, a, b, func(column Op, factor, sum reg.VecVirtual) {
		product := t.isa.Vector()
		VPMADDWD(column, factor, product)
		VPADDD(product, sum, sum)
	})
	Label(string(done))
}

// byteSteps emits a loop for each choice of which operand is signed.
func (t *tile) byteSteps(name string, count reg.Register, a rows, b reg.Register, do func(signed, unsigned Op, sum reg.VecVirtual)) {
	done := LabelRef(t.label("stepped"))
	CMPB(t.args.Within("integerSums").Field("encoding"), Imm(signedRows))
	t.unlessEqual(name+"_columns", func() {
		t.steps(name+"_columns", count, a, b, func(column Op, factor, sum reg.VecVirtual) { do(column, factor, sum) })
		JMP(done)
	})
	t.steps(name+"_rows", count, a, b, func(column Op, factor, sum reg.VecVirtual) { do(factor, column, sum) })
	JMP(done)
}

func (t *tile) finishIntegers() {
	t.ifSet("accumulate", func() { t.withMatrix("c", VPADDD) })
	inner := *t
	inner.args = t.args.Within("integerSums")
	inner.ifGiven("offsets", func() { inner.withChannels("offsets", VPADDD) })
	inner.ifGiven("scales", func() {
		for _, sums := range t.sums {
			for _, sum := range sums {
				VCVTDQ2PS(sum, sum)
			}
		}
		inner.withChannels("scales", VMULPS)
	})
}

func (t *tile) withChannels(field string, combine func(...Op)) {
	CMPB(t.args.Field("byRow"), Imm(0))
	t.unlessEqual(field+"_by_row", func() {
		t.withRows(field, combine)
		JMP(LabelRef(t.label(field + "_done")))
	})
	t.withColumns(field, combine)
	Label(t.label(field + "_done"))
}

// interleave is bound by memory, so AVX2 serves both tiers. The count is a multiple of its lanes.
func interleave() {
	isa := simd.AVX2
	args := simd.Routine("interleave"+isa.Name, "interleaving")
	dst, src, apart, count := args.Base("dst"), args.Base("src"), args.Int("apart"), args.Int("count")
	flip, zero := isa.Splat(args.Field("flip")), isa.Splat(args.Field("zero"))
	loop := func(label string, parts int) {
		Label(label)
		from, word := simd.Copy(src), isa.Vector()
		VPMOVZXBD(Mem{Base: from}, word)
		for part := 1; part < parts; part++ {
			next := isa.Vector()
			ADDQ(apart, from)
			VPMOVZXBD(Mem{Base: from}, next)
			VPSLLD(Imm(uint64(32/parts*part)), next, next)
			VPOR(next, word, word)
		}
		VPXOR(flip, word, word)
		if parts == 2 {
			VPSUBW(zero, word, word)
		}
		VMOVDQU(word, Mem{Base: dst})
		ADDQ(Imm(uint64(isa.Lanes())), src)
		ADDQ(Imm(uint64(isa.Bytes)), dst)
		SUBQ(Imm(uint64(isa.Lanes())), count)
		JG(LabelRef(label))
		VZEROUPPER()
		RET()
	}
	CMPB(args.Field("pairs"), Imm(0))
	JNE(LabelRef("pairs"))
	loop("quads", 4)
	loop("pairs", 2)
}
