package simd

import (
	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

var laneNumbers *operand.Mem

// LaneNumbers returns the address of the 32-bit integers from 0 to 15.
func LaneNumbers() operand.Mem {
	if laneNumbers == nil {
		table := build.GLOBL("laneNumbers", attr.RODATA|attr.NOPTR)
		for i := range AVX512.Lanes() {
			build.DATA(4*i, operand.U32(i))
		}
		laneNumbers = &table
	}
	return *laneNumbers
}

// Lanes is a choice of the 32-bit lanes that loads and stores touch.
type Lanes struct {
	isa  ISA
	mask reg.Register
}

// Whole chooses every lane.
func (s ISA) Whole() Lanes { return Lanes{isa: s} }

// Masked chooses the lanes of a mask, or all if it is nil.
func (s ISA) Masked(mask reg.Register) Lanes { return Lanes{s, mask} }

// First chooses the first count-skip lanes: none if that is negative, and all if it is more than there are.
func (s ISA) First(count operand.Op, skip int) Lanes {
	n, low, counts := Copy(count), build.XMM(), s.Vector()
	if skip != 0 {
		build.SUBQ(operand.U32(skip), n)
	}
	build.VMOVQ(n, low)
	build.VPBROADCASTD(low, counts)
	var mask reg.Register = counts
	if s == AVX512 {
		mask = build.K()
	}
	build.VPCMPGTD(LaneNumbers(), counts, mask)
	return Lanes{s, mask}
}

// Load returns a new register with the chosen lanes from memory, and zero in the others.
func (l Lanes) Load(from operand.Mem) reg.VecVirtual {
	v := l.isa.Vector()
	switch {
	case l.mask == nil:
		build.VMOVUPS(from, v)
	case l.isa == AVX512:
		build.VMOVUPS_Z(from, l.mask, v)
	default:
		build.VMASKMOVPS(from, l.mask, v)
	}
	return v
}

// SlowMaskedStores reports whether a branch around a masked store pays. On AMD's processors one of AVX2 takes as long as
// thirty multiplications.
func (s ISA) SlowMaskedStores() bool { return s == AVX2 }

// Store writes the chosen lanes.
func (l Lanes) Store(v reg.Register, to operand.Mem) {
	switch {
	case l.mask == nil:
		build.VMOVUPS(v, to)
	case l.isa == AVX512:
		build.VMOVUPS(v, l.mask, to)
	default:
		build.VMASKMOVPS(v, l.mask, to)
	}
}

// Zero returns a new register of zeros.
func (s ISA) Zero() reg.VecVirtual {
	v := s.Vector()
	build.VXORPS(v, v, v)
	return v
}

// Splat returns a new register with one 32-bit value in every lane.
func (s ISA) Splat(from operand.Mem) reg.VecVirtual {
	v := s.Vector()
	build.VBROADCASTSS(from, v)
	return v
}

// Below chooses the lanes in which a is less than b.
func (s ISA) Below(a reg.Register, b operand.Op) Lanes {
	const lessThan = 0x11
	var mask reg.Register = s.Vector()
	if s == AVX512 {
		mask = build.K()
	}
	build.VCMPPS(operand.Imm(lessThan), b, a, mask)
	return Lanes{s, mask}
}

// AcrossLanes folds the lanes of v into its first.
func (s ISA) AcrossLanes(v reg.VecVirtual, fold func(...operand.Op)) reg.Register {
	half := s.Vector()
	if s == AVX512 {
		build.VEXTRACTF32X8(operand.U8(1), v, half.AsY())
		fold(half.AsY(), v.AsY(), v.AsY())
	}
	build.VEXTRACTF128(operand.U8(1), v.AsY(), half.AsX())
	fold(half.AsX(), v.AsX(), v.AsX())
	for _, order := range []operand.U8{0b01001110, 0b10110001} {
		build.VPERMILPS(order, v.AsX(), half.AsX())
		fold(half.AsX(), v.AsX(), v.AsX())
	}
	return v.AsX()
}
