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

// stencil emits a weighted sum or a maximum over the taps, for each output of each channel.
func stencil(isa simd.ISA, name string, weighted bool) {
	args := simd.Routine(name+isa.Name, "stencil")
	s := slider{isa: isa, args: args, weighted: weighted, srcRow: args.Bytes("srcRow")}
	s.lo, s.hi = isa.Splat(args.Field("lo")), isa.Splat(args.Field("hi"))
	s.weights, s.dst = args.Base("weights"), args.Base("dst")
	s.lastWhole = simd.Copy(args.Len("dst"))
	LEAQ(Mem{Base: s.dst, Index: s.lastWhole, Scale: 4, Disp: -isa.Bytes}, s.lastWhole)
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
	// lastWhole is the last address in dst at which a whole vector fits.
	lastWhole reg.Register
}

// rows computes count whole rows, and moves src and dst past them. It goes from their last vector to their first, so that
// what a whole vector writes beyond the end of a row is overwritten, and only the end of dst needs a mask.
func (s *slider) rows(count int) {
	label := func(name string) string { return fmt.Sprintf("%s_%d", name, count) }
	column := s.args.Int("cols")
	DECQ(column)
	ANDQ(I8(-s.isa.Lanes()), column)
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
	for _, result := range results {
		if s.weighted {
			VMAXPS(result, s.lo, result)
			VMINPS(result, s.hi, result)
		}
	}

	to, dstRow := GP64(), s.args.Bytes("cols")
	LEAQ(Mem{Base: s.dst, Index: column, Scale: 4}, to)
	end := GP64()
	LEAQ(Mem{Base: s.dst, Index: dstRow, Scale: uint8(count)}, end)
	store := func(lanes simd.Lanes) {
		for _, result := range results {
			lanes.Store(result, Mem{Base: to})
			ADDQ(dstRow, to)
		}
	}
	CMPQ(end, s.lastWhole)
	JA(LabelRef(label("masked")))
	store(s.isa.Whole())
	JMP(LabelRef(label("stored")))
	Label(label("masked"))
	left := s.args.Int("cols")
	SUBQ(column, left)
	store(s.isa.First(left, 0))
	Label(label("stored"))
	SUBQ(Imm(uint64(s.isa.Lanes())), column)
	JGE(LabelRef(label("vector")))
	MOVQ(end, s.dst)
	LEAQ(Mem{Base: s.src, Index: s.srcRow, Scale: uint8(count)}, s.src)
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
