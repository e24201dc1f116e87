// Command window generates the routines that lay out an input for a sliding window, and slide it.
package main

//go:generate go run . -out ../../window_amd64.s -stubs ../../window_stubs_amd64.go -pkg kernels

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

// stencilRows output rows share each load of a weight and an offset.
const stencilRows = 4

func main() {
	simd.Declarations("stencil.go")
	simd.LaneNumbers()
	for _, isa := range simd.All {
		copyBox(isa, "copyBox", 1)
		copyBox(isa, "copyBoxEvens", 2)
		stencil(isa, "weighTaps", true)
		stencil(isa, "maxTaps", false)
	}
	Generate()

	copyBoxNEON("copyBox", 1)
	copyBoxNEON("copyBoxEvens", 2)
	stencilNEON("weighTaps", true)
	stencilNEON("maxTaps", false)
	neon.Generate("window")
}

// copyBox copies every step-th element of each row of each channel.
func copyBox(isa simd.ISA, name string, step int) {
	args := simd.Routine(name+isa.Name, "box")
	Comment("The last vector of a row has from one element to a whole vector.")
	rest := args.Int("cols")
	DECQ(rest)
	ANDQ(Imm(uint64(isa.Lanes()-1)), rest)
	INCQ(rest)
	lastOut := isa.First(rest, 0)
	whole, lastIn := []simd.Lanes{isa.Whole()}, []simd.Lanes{lastOut}
	read := func(lanes []simd.Lanes, from Mem) reg.VecVirtual { return lanes[0].Load(from) }
	if step == 2 {
		ADDQ(rest, rest)
		whole, lastIn = append(whole, isa.Whole()), []simd.Lanes{isa.First(rest, 1), isa.First(rest, 1+isa.Lanes())}
		read = evens(isa)
	}

	dst, src := args.Base("dst"), args.Base("src")
	dstRow, srcRow := args.Bytes("dstRow"), args.Bytes("srcRow")
	simd.Repeat("channel", args.Int("channels"), func() {
		to, from := simd.Copy(dst), simd.Copy(src)
		simd.Repeat("row", args.Int("rows"), func() {
			at, left := GP64(), args.Int("cols")
			in, out := Mem{Base: from, Index: at, Scale: uint8(step)}, Mem{Base: to, Index: at, Scale: 1}
			XORQ(at, at)
			SUBQ(Imm(uint64(isa.Lanes())), left)
			JLE(LabelRef("last"))
			Label("vector")
			VMOVUPS(read(whole, in), out)
			ADDQ(Imm(uint64(isa.Bytes)), at)
			SUBQ(Imm(uint64(isa.Lanes())), left)
			JG(LabelRef("vector"))
			Label("last")
			lastOut.Store(read(lastIn, in), out)
			ADDQ(dstRow, to)
			ADDQ(srcRow, from)
		})
		ADDQ(args.Bytes("dstChannel"), dst)
		ADDQ(args.Bytes("srcChannel"), src)
	})
	VZEROUPPER()
	RET()
}

// evens returns an emitter that loads two vectors and keeps their even lanes.
func evens(isa simd.ISA) func(lanes []simd.Lanes, from Mem) reg.VecVirtual {
	var indices reg.VecVirtual
	if isa == simd.AVX512 {
		indices = isa.Whole().Load(simd.LaneNumbers())
		VPADDD(indices, indices, indices)
	}
	return func(lanes []simd.Lanes, from Mem) reg.VecVirtual {
		low, high := lanes[0].Load(from), lanes[1].Load(from.Offset(isa.Bytes))
		if isa == simd.AVX512 {
			VPERMT2PS(high, indices, low)
		} else {
			VSHUFPS(Imm(0b10_00_10_00), high, low, low)
			VPERMPD(Imm(0b11_01_10_00), low, low)
		}
		return low
	}
}

// stencil emits a weighted sum or a maximum over the taps, for each output of each channel.
func stencil(isa simd.ISA, name string, weighted bool) {
	args := simd.Routine(name+isa.Name, "stencil")
	s := slider{isa: isa, args: args, weighted: weighted, srcRow: args.Bytes("srcRow")}
	s.lo, s.hi = isa.Splat(args.Field("lo")), isa.Splat(args.Field("hi"))
	s.weights, s.dst = args.Base("weights"), args.Base("dst")
	channel := simd.Copy(U32(0))
	Label("channel")
	s.start = s.lo
	if weighted {
		s.start = isa.Splat(Mem{Base: args.Base("bias"), Index: channel, Scale: 4})
	}
	s.src = args.Bytes("srcChannel")
	IMULQ(channel, s.src)
	ADDQ(args.Base("src"), s.src)
	left := args.Int("rows")
	CMPQ(left, Imm(stencilRows))
	JL(LabelRef("few"))

	Label("many")
	s.rows(stencilRows)
	SUBQ(Imm(stencilRows), left)
	JZ(LabelRef("next"))
	CMPQ(left, Imm(stencilRows))
	JGE(LabelRef("many"))
	Comment("Step back, so that the last group of rows overlaps the one before.")
	Label("back")
	SUBQ(s.srcRow, s.src)
	SUBQ(args.Bytes("cols"), s.dst)
	INCQ(left)
	CMPQ(left, Imm(stencilRows))
	JL(LabelRef("back"))
	JMP(LabelRef("many"))

	simd.Repeat("few", left, func() { s.rows(1) })

	Label("next")
	ADDQ(args.Bytes("weightStride"), s.weights)
	INCQ(channel)
	CMPQ(channel, args.Field("channels"))
	JL(LabelRef("channel"))
	VZEROUPPER()
	RET()
}

type slider struct {
	isa                       simd.ISA
	args                      simd.Args
	weighted                  bool
	src, srcRow, dst, weights reg.Register
	start, lo, hi             reg.VecVirtual
}

// rows computes count whole rows, and moves src and dst past them.
func (s *slider) rows(count int) {
	label := func(name string) string { return fmt.Sprintf("%s_%d", name, count) }
	column := simd.Copy(U32(0))
	Label(label("vector"))
	results := make([]reg.VecVirtual, count)
	for r := range results {
		results[r] = s.isa.Vector()
		VMOVAPS(s.start, results[r])
	}
	offsets, tap := s.args.Base("offsets"), simd.Copy(U32(0))
	Label(label("tap"))
	s.tap(results, offsets, tap, column)
	INCQ(tap)
	CMPQ(tap, s.args.Len("offsets"))
	JL(LabelRef(label("tap")))

	left := s.args.Int("cols")
	SUBQ(column, left)
	lanes := s.isa.First(left, 0)
	to, dstRow := GP64(), s.args.Bytes("cols")
	LEAQ(Mem{Base: s.dst, Index: column, Scale: 4}, to)
	for _, result := range results {
		if s.weighted {
			VMAXPS(result, s.lo, result)
			VMINPS(result, s.hi, result)
		}
		lanes.Store(result, Mem{Base: to})
		ADDQ(dstRow, to)
	}
	ADDQ(Imm(uint64(s.isa.Lanes())), column)
	CMPQ(column, s.args.Field("cols"))
	JL(LabelRef(label("vector")))
	LEAQ(Mem{Base: s.src, Index: s.srcRow, Scale: uint8(count)}, s.src)
	LEAQ(Mem{Base: s.dst, Index: dstRow, Scale: uint8(count)}, s.dst)
}

func (s *slider) tap(results []reg.VecVirtual, offsets, tap, column reg.Register) {
	from := simd.Copy(Mem{Base: offsets, Index: tap, Scale: 8})
	ADDQ(column, from)
	LEAQ(Mem{Base: s.src, Index: from, Scale: 4}, from)
	var weight reg.VecVirtual
	if s.weighted {
		weight = s.isa.Splat(Mem{Base: s.weights, Index: tap, Scale: 4})
	}
	for r, result := range results {
		at := Mem{Base: from}
		if r == stencilRows-1 {
			ADDQ(s.srcRow, from)
			r--
		}
		if r > 0 {
			at = at.Idx(s.srcRow, uint8(r))
		}
		if s.weighted {
			VFMADD231PS(at, weight, result)
		} else {
			VMAXPS(result, s.isa.Whole().Load(at), result)
		}
	}
}
