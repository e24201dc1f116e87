// Command extremes generates the kernels that observers use.
package main

//go:generate go run . -out ../../extremes_amd64.s -stubs ../../extremes_stubs_amd64.go -pkg kernels

import (
	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

const (
	rowStatsSignature    = "func(x *float32, rows, n int, tail *uint32, lo, hi, sum *float32)"
	columnStatsSignature = "func(x *float32, rows, stride, vectors int, lo, hi, sum *float32)"
	nextOutsideSignature = "func(x *float32, n int, lo, hi float32) int"
)

func main() {
	for _, isa := range simd.All {
		rowStats(isa)
		columnStats(isa)
		nextOutside(isa)
	}
	b.Generate()

	rowStatsNEON()
	columnStatsNEON()
	nextOutsideNEON()
	neon.Generate("extremes")
}

// folds are the instructions that accumulate the minimum, the maximum and the sum.
var folds = [3]func(...op.Op){
	b.VMINPS, b.VMAXPS, b.VADDPS,
}

func vectors(isa simd.ISA) (v [3]reg.VecVirtual) {
	for i := range v {
		v[i] = isa.Vector()
	}
	return v
}

func pointer(name string) reg.Register { return b.Load(b.Param(name), b.GP64()) }

func results() [3]reg.Register { return [3]reg.Register{pointer("lo"), pointer("hi"), pointer("sum")} }

func rowStats(isa simd.ISA) {
	b.TEXT("rowStats"+isa.Name, b.NOSPLIT, rowStatsSignature)
	b.Pragma("noescape")
	x, rows, n, out := pointer("x"), pointer("rows"), pointer("n"), results()
	tail := isa.Vector()
	b.VMOVUPS(op.Mem{Base: pointer("tail")}, tail)
	last := b.GP64()

	// The last vector of a row overlaps the one before it; tail keeps the overlap out of the sum.
	b.Label("row")
	b.LEAQ(op.Mem{Base: x, Index: n, Scale: 4, Disp: -isa.Bytes}, last)
	even, odd := vectors(isa), vectors(isa)
	b.VMOVUPS(op.Mem{Base: last}, even[0])
	b.VMOVAPS(even[0], even[1])
	b.VANDPS(tail, even[0], even[2])
	b.VMOVAPS(even[0], odd[0])
	b.VMOVAPS(even[0], odd[1])
	b.VXORPS(tail, tail, odd[2])
	b.Label("vector")
	for _, acc := range [][3]reg.VecVirtual{even, odd} {
		b.CMPQ(x, last)
		b.JAE(op.LabelRef("reduce"))
		v := isa.Vector()
		b.VMOVUPS(op.Mem{Base: x}, v)
		for i, fold := range folds {
			fold(v, acc[i], acc[i])
		}
		b.ADDQ(op.U8(isa.Bytes), x)
	}
	b.JMP(op.LabelRef("vector"))

	b.Label("reduce")
	for i, fold := range folds {
		fold(odd[i], even[i], even[i])
		b.VMOVSS(isa.AcrossLanes(even[i], fold), op.Mem{Base: out[i]})
		b.ADDQ(op.U8(4), out[i])
	}
	b.LEAQ(op.Mem{Base: last, Disp: isa.Bytes}, x)
	b.DECQ(rows)
	b.JNZ(op.LabelRef("row"))
	b.VZEROUPPER()
	b.RET()
}

func columnStats(isa simd.ISA) {
	b.TEXT("columnStats"+isa.Name, b.NOSPLIT, columnStatsSignature)
	b.Pragma("noescape")
	x, rows, stride, count, out := pointer("x"), pointer("rows"), pointer("stride"), pointer("vectors"), results()
	at, left, acc, v := b.GP64(), b.GP64(), vectors(isa), isa.Vector()

	b.Label("strip")
	for i := range acc {
		b.VMOVUPS(op.Mem{Base: out[i]}, acc[i])
	}
	b.MOVQ(x, at)
	b.MOVQ(rows, left)
	b.Label("row")
	b.VMOVUPS(op.Mem{Base: at}, v)
	for i, fold := range folds {
		fold(v, acc[i], acc[i])
	}
	b.LEAQ(op.Mem{Base: at, Index: stride, Scale: 4}, at)
	b.DECQ(left)
	b.JNZ(op.LabelRef("row"))
	for i := range acc {
		b.VMOVUPS(acc[i], op.Mem{Base: out[i]})
		b.ADDQ(op.U8(isa.Bytes), out[i])
	}
	b.ADDQ(op.U8(isa.Bytes), x)
	b.DECQ(count)
	b.JNZ(op.LabelRef("strip"))
	b.VZEROUPPER()
	b.RET()
}

func nextOutside(isa simd.ISA) {
	const notEqualOrUnordered = op.U8(4)
	b.TEXT("nextOutside"+isa.Name, b.NOSPLIT, nextOutsideSignature)
	b.Pragma("noescape")
	x, n, i, lanes := pointer("x"), pointer("n"), b.GP64(), b.GP64()
	lo, hi, v, clamped := isa.Vector(), isa.Vector(), isa.Vector(), isa.Vector()
	b.VBROADCASTSS(b.Load(b.Param("lo"), b.XMM()), lo)
	b.VBROADCASTSS(b.Load(b.Param("hi"), b.XMM()), hi)
	b.XORQ(i, i)

	b.Label("vector")
	b.VMOVUPS(op.Mem{Base: x, Index: i, Scale: 4}, v)
	b.VMAXPS(lo, v, clamped)
	b.VMINPS(hi, clamped, clamped)
	if isa == simd.AVX512 {
		mask := b.K()
		b.VCMPPS(notEqualOrUnordered, v, clamped, mask)
		b.KMOVW(mask, lanes.As32())
	} else {
		b.VCMPPS(notEqualOrUnordered, v, clamped, clamped)
		b.VMOVMSKPS(clamped, lanes.As32())
	}
	b.TESTL(lanes.As32(), lanes.As32())
	b.JNZ(op.LabelRef("found"))
	b.ADDQ(op.U8(isa.Lanes()), i)
	b.CMPQ(i, n)
	b.JLT(op.LabelRef("vector"))
	b.JMP(op.LabelRef("done"))

	b.Label("found")
	b.BSFL(lanes.As32(), lanes.As32())
	b.ADDQ(lanes, i)
	b.Label("done")
	b.Store(i, b.ReturnIndex(0))
	b.VZEROUPPER()
	b.RET()
}
