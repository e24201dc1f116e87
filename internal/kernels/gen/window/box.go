package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

// copier emits the copying of every step-th element of each row of each channel.
type copier struct {
	isa  simd.ISA
	args simd.Args
	step int
	// evens holds the numbers of the even lanes, for AVX-512.
	evens reg.VecVirtual
}

// copyBox ends a row with a vector that overlaps the one before, which spares a masked store.
func copyBox(isa simd.ISA, name string, step int) {
	c := copier{isa: isa, args: simd.Routine(name+isa.Name, "box"), step: step}
	if step == 2 && isa == simd.AVX512 {
		c.evens = isa.Whole().Load(simd.LaneNumbers())
		VPADDD(c.evens, c.evens, c.evens)
	}
	CMPQ(c.args.Field("cols"), Imm(uint64(isa.Lanes())))
	JL(LabelRef("short"))
	c.longRows()
	Label("short")
	if isa.SlowMaskedStores() {
		CMPQ(c.args.Field("cols"), Imm(uint64(isa.Lanes()/2)))
		JL(LabelRef("masked"))
		c.rowsInHalves()
		Label("masked")
	}
	in, out := c.sources(c.args.Field("cols")), isa.First(c.args.Field("cols"), 0)
	c.eachRow("masked", func(to, from reg.Register) { out.Store(c.read(in, Mem{Base: from}), Mem{Base: to}) })
}

func (c *copier) longRows() {
	whole, lastIn := [2]simd.Lanes{c.isa.Whole(), c.isa.Whole()}, c.sources(U32(c.isa.Lanes()))
	lastIn[0] = c.isa.Whole()
	last := c.args.Bytes("cols")
	SUBQ(Imm(uint64(c.isa.Bytes)), last)
	c.eachRow("long", func(to, from reg.Register) {
		move := func(in [2]simd.Lanes, at reg.Register) {
			VMOVUPS(c.read(in, Mem{Base: from, Index: at, Scale: uint8(c.step)}), Mem{Base: to, Index: at, Scale: 1})
		}
		// Rows that a stride has thinned out are too short for the processor to prefetch by itself.
		at, ahead := simd.Copy(U32(0)), c.args.Bytes("srcRow")
		LEAQ(Mem{Base: from, Index: ahead, Scale: 8}, ahead)
		TESTQ(last, last)
		JZ(LabelRef("last"))
		Label("vector")
		PREFETCHT0(Mem{Base: ahead, Index: at, Scale: uint8(c.step)})
		move(whole, at)
		ADDQ(Imm(uint64(c.isa.Bytes)), at)
		CMPQ(at, last)
		JL(LabelRef("vector"))
		Label("last")
		move(lastIn, last)
	})
}

// rowsInHalves writes each row as two half vectors that overlap.
func (c *copier) rowsInHalves() {
	in, last := c.sources(U32(c.isa.Lanes()/2)), c.args.Bytes("cols")
	SUBQ(Imm(uint64(c.isa.Bytes/2)), last)
	c.eachRow("halves", func(to, from reg.Register) {
		VMOVUPS(c.read(in, Mem{Base: from}).AsX(), Mem{Base: to})
		VMOVUPS(c.read(in, Mem{Base: from, Index: last, Scale: uint8(c.step)}).AsX(), Mem{Base: to, Index: last, Scale: 1})
	})
}

// eachRow emits the loops over channels and rows, and returns from the routine.
func (c *copier) eachRow(name string, do func(to, from reg.Register)) {
	dst, src := c.args.Base("dst"), c.args.Base("src")
	dstRow, srcRow := c.args.Bytes("dstRow"), c.args.Bytes("srcRow")
	simd.Repeat(name+"_channel", c.args.Int("channels"), func() {
		to, from := simd.Copy(dst), simd.Copy(src)
		simd.Repeat(name+"_row", c.args.Int("rows"), func() {
			do(to, from)
			ADDQ(dstRow, to)
			ADDQ(srcRow, from)
		})
		ADDQ(c.args.Bytes("dstChannel"), dst)
		ADDQ(c.args.Bytes("srcChannel"), src)
	})
	VZEROUPPER()
	RET()
}

// sources returns the lanes of two vectors that end at the last of count elements, beyond which nothing may be read.
func (c *copier) sources(count Op) [2]simd.Lanes {
	if c.step == 1 {
		return [2]simd.Lanes{c.isa.First(count, 0)}
	}
	twice := simd.Copy(count)
	ADDQ(twice, twice)
	return [2]simd.Lanes{c.isa.First(twice, 1), c.isa.First(twice, 1+c.isa.Lanes())}
}

// read loads a vector, or the even lanes of two.
func (c *copier) read(lanes [2]simd.Lanes, from Mem) reg.VecVirtual {
	low := lanes[0].Load(from)
	if c.step == 1 {
		return low
	}
	if high := lanes[1].Load(from.Offset(c.isa.Bytes)); c.isa == simd.AVX512 {
		VPERMT2PS(high, c.evens, low)
	} else {
		VSHUFPS(Imm(0b10_00_10_00), high, low, low)
		VPERMPD(Imm(0b11_01_10_00), low, low)
	}
	return low
}
