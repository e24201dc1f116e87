package main

import (
	b "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// span is the elements that one turn of a loop handles: whole vectors, or one under a mask.
type span struct {
	machine
	index   reg.Register
	vectors int
	mask    reg.Register
}

func base(slice string) reg.Register   { return b.Load(b.Param(slice).Base(), b.GP64()) }
func length(slice string) reg.Register { return b.Load(b.Param(slice).Len(), b.GP64()) }

func (s span) address(base reg.Register, vector int) op.Mem {
	return op.Mem{Base: base, Index: s.index, Scale: 4, Disp: vector * s.Bytes}
}

// load gives zero in the lanes beyond the end.
func (s span) load(base reg.Register) value {
	out := s.fresh(make(value, s.vectors))
	for i, r := range out {
		switch {
		case s.mask == nil:
			b.VMOVUPS(s.address(base, i), r)
		case s.wide():
			b.VMOVUPS_Z(s.address(base, i), s.mask, r)
		default:
			b.VMASKMOVPS(s.address(base, i), s.mask, r)
		}
	}
	return out
}

func (s span) store(base reg.Register, v value) {
	for i, r := range v {
		switch {
		case s.mask == nil:
			b.VMOVUPS(r, s.address(base, i))
		case s.wide():
			b.VMOVUPS(r, s.mask, s.address(base, i))
		default:
			b.VMASKMOVPS(r, s.mask, s.address(base, i))
		}
	}
}

// unroll is how many vectors a turn of the main loop handles: as many as the registers allow.
func (m machine) unroll() int { return m.Lanes() / 4 }

// whole emits a loop that runs while n has room for the given number of vectors after index.
func (m machine) whole(label string, index, n reg.Register, vectors int, body func(span)) {
	last := b.GP64()
	b.LEAQ(op.Mem{Base: n, Disp: -vectors * m.Lanes()}, last)
	b.JMP(op.LabelRef(label + "Test"))
	b.Label(label)
	body(span{machine: m, index: index, vectors: vectors})
	b.ADDQ(op.U8(vectors*m.Lanes()), index)
	b.Label(label + "Test")
	b.CMPQ(index, last)
	b.JLE(op.LabelRef(label))
}

func zero() reg.Register {
	r := b.GP64()
	b.XORQ(r, r)
	return r
}

// laneNumbers is the data 0, 1, 2 and so on.
var laneNumbers op.Mem

func declareLaneNumbers() {
	laneNumbers = b.GLOBL("laneNumbers", b.RODATA|b.NOPTR)
	for i := range 16 {
		b.DATA(4*i, op.U32(i))
	}
}

// loop emits body for all of n elements. Labels start with name.
func (m machine) loop(name string, n reg.Register, body func(span)) {
	index := zero()
	m.whole(name+"Main", index, n, m.unroll(), body)
	b.JMP(op.LabelRef(name + "RestTest"))
	b.Label(name + "Rest")
	body(span{machine: m, index: index, vectors: 1, mask: m.lanesLeft(index, n)})
	b.ADDQ(op.U8(m.Lanes()), index)
	b.Label(name + "RestTest")
	b.CMPQ(index, n)
	b.JLT(op.LabelRef(name + "Rest"))
}

// lanesLeft returns the mask of the lanes from index up to n.
func (m machine) lanesLeft(index, n reg.Register) reg.Register {
	left, low, mask := b.GP64(), b.XMM(), m.mask()
	b.MOVQ(n, left)
	b.SUBQ(index, left)
	b.VMOVQ(left, low)
	b.VPCMPGTD(laneNumbers, m.broadcast(low)[0], mask)
	return mask
}

// fold emits a loop over n elements that combines their terms, and returns the result in a register's first lane.
func (m machine) fold(n reg.Register, identity float64, combine func(...op.Op), term func(span) value) reg.Register {
	var totals value
	for range m.unroll() {
		totals = append(totals, m.constant(identity)...)
	}
	m.loop("fold", n, func(s span) {
		for i, r := range term(s) {
			if s.mask != nil {
				m.blend(s.mask, r, m.constant(identity)[0], r)
			}
			combine(totals[i], r, totals[i])
		}
	})
	for _, r := range totals[1:] {
		combine(r, totals[0], totals[0])
	}
	return m.acrossLanes(totals[0].(reg.VecVirtual), combine)
}

func (m machine) acrossLanes(v reg.VecVirtual, combine func(...op.Op)) reg.Register {
	half := m.Vector()
	if m.wide() {
		b.VEXTRACTF32X8(op.U8(1), v, half.AsY())
		combine(half.AsY(), v.AsY(), v.AsY())
	}
	b.VEXTRACTF128(op.U8(1), v.AsY(), half.AsX())
	combine(half.AsX(), v.AsX(), v.AsX())
	for _, order := range []uint8{0b01001110, 0b10110001} {
		b.VPERMILPS(op.U8(order), v.AsX(), half.AsX())
		combine(half.AsX(), v.AsX(), v.AsX())
	}
	return v.AsX()
}

func (m machine) begin(name, signature string) {
	b.TEXT(name+m.Name, b.NOSPLIT, signature)
	b.Pragma("noescape")
}

func end() {
	b.VZEROUPPER()
	b.RET()
}

func endWith(result reg.Register) {
	b.VZEROUPPER()
	b.Store(result, b.ReturnIndex(0))
	b.RET()
}
