package neon

import (
	"fmt"
	"strings"
)

// Op is an instruction on vectors. Go's assembler lacks most of them, so they are written as their encodings.
type Op struct {
	name string
	code uint32
}

// The names are Arm's. Lanes are 32 bits wide unless the name ends in another width.
var (
	FADD   = Op{"FADD", 0x4e20d400}
	FSUB   = Op{"FSUB", 0x4ea0d400}
	FMUL   = Op{"FMUL", 0x6e20dc00}
	FDIV   = Op{"FDIV", 0x6e20fc00}
	FSQRT  = Op{"FSQRT", 0x6ea1f800}
	FMLA   = Op{"FMLA", 0x4e20cc00}
	FMLS   = Op{"FMLS", 0x4ea0cc00}
	FMIN   = Op{"FMIN", 0x4ea0f400}
	FMAX   = Op{"FMAX", 0x4e20f400}
	FMAXNM = Op{"FMAXNM", 0x4e20c400}
	FCMGT  = Op{"FCMGT", 0x6ea0e400}
	FCMGE  = Op{"FCMGE", 0x6e20e400}
	FCMEQ  = Op{"FCMEQ", 0x4e20e400}
	FRINTN = Op{"FRINTN", 0x4e218800}
	FCVTNS = Op{"FCVTNS", 0x4e21a800}
	SCVTF  = Op{"SCVTF", 0x4e21d800}
	FCVTL  = Op{"FCVTL", 0x0e217800}
	FCVTN  = Op{"FCVTN", 0x0e216800}

	ADD     = Op{"ADD", 0x4ea08400}
	SUB     = Op{"SUB", 0x6ea08400}
	SUB16   = Op{"SUB.8H", 0x6e608400}
	SMLAL16 = Op{"SMLAL.4H", 0x0e608000}
	UMINV   = Op{"UMINV", 0x6eb1a800}
	USHL    = Op{"USHL", 0x6ea04400}
	AND     = Op{"AND", 0x4e201c00}
	BIC     = Op{"BIC", 0x4e601c00}
	ORR     = Op{"ORR", 0x4ea01c00}
	EOR     = Op{"EOR", 0x6e201c00}
	BSL     = Op{"BSL", 0x6e601c00}
	BIT     = Op{"BIT", 0x6ea01c00}

	XTN8   = Op{"XTN.8B", 0x0e212800}
	XTN16  = Op{"XTN.4H", 0x0e612800}
	SHRN16 = Op{"SHRN.4H #16", 0x0f108400}
	UXTL8  = Op{"UXTL.8B", 0x2f08a400}
	UXTL16 = Op{"UXTL.4H", 0x2f10a400}
	REV64  = Op{"REV64", 0x4ea00800}
	UZP1   = Op{"UZP1", 0x4e801800}
	UZP16  = Op{"UZP1.8H", 0x4e401800}
)

// zip returns the instructions that interleave the lower and the upper halves of two vectors, in lanes of the given bits.
func zip(bits int) [2]Op {
	size := map[int]uint32{8: 0, 16: 1, 32: 2, 64: 3}[bits]
	lanes := []string{"16B", "8H", "4S", "2D"}[size]
	return [2]Op{{"ZIP1." + lanes, 0x4e003800 | size<<22}, {"ZIP2." + lanes, 0x4e007800 | size<<22}}
}

// SHL shifts left.
func SHL(count uint8) Op { return Op{fmt.Sprint("SHL #", count), 0x4f205400 | uint32(count)<<16} }

// SSHR shifts right, and keeps the sign.
func SSHR(count uint8) Op { return Op{fmt.Sprint("SSHR #", count), 0x4f000400 | uint32(64-count)<<16} }

// FMLALane is FMLA with one lane of the last operand for all.
func FMLALane(lane int) Op { return byLane("FMLA", 0x4f801000, lane) }

// SDOTLane adds to each lane the products of its four signed bytes with those in one lane of the last operand.
// It needs the dot-product extension.
func SDOTLane(lane int) Op { return byLane("SDOT", 0x4f80e000, lane) }

func byLane(name string, code uint32, lane int) Op {
	return Op{fmt.Sprintf("%s[%d]", name, lane), code | uint32(lane&1)<<21 | uint32(lane>>1)<<11}
}

// Into emits the instruction with a destination, which some instructions also read, and one or two operands.
func (o Op) Into(destination Vector, operands ...Vector) {
	emit("%v", encoded{o, append([]Vector{destination}, operands...)})
}

// Of returns the result in a new register.
func (o Op) Of(operands ...Vector) Vector {
	v := NewVector()
	o.Into(v, operands...)
	return v
}

type encoded struct {
	Op
	vectors []Vector
}

func (e encoded) uses() (all []*register) {
	for _, v := range e.vectors {
		all = append(all, v.register)
	}
	return all
}

func (e encoded) String() string {
	code, names := e.code, []string(nil)
	for i, v := range e.vectors {
		code |= uint32(v.number) << []int{0, 5, 16}[i]
		names = append(names, "V"+v.String())
	}
	return fmt.Sprintf("WORD $0x%08x // %s %s", code, e.name, strings.Join(names, ", "))
}

// IfBelow returns chosen in the lanes where x < limit, and otherwise in the rest, those with NaN among them.
func IfBelow(x, limit, chosen, otherwise Vector) Vector {
	mask := FCMGT.Of(limit, x)
	BSL.Into(mask, chosen, otherwise)
	return mask
}

// AcrossLanes returns a register whose first lane combines all the lanes of v.
func AcrossLanes(v Vector, combine func(destination Vector, operands ...Vector)) Vector {
	combine(v, v, zip(64)[1].Of(v, v))
	combine(v, v, REV64.Of(v))
	return v
}

// Interleave takes one lane of the given bits from each of four vectors in turn, and returns the four that this fills.
func Interleave(bits int, v [4]Vector) (out []Vector) {
	for _, half := range zip(bits) {
		front, back := half.Of(v[0], v[1]), half.Of(v[2], v[3])
		for _, quarter := range zip(2 * bits) {
			out = append(out, quarter.Of(front, back))
		}
	}
	return out
}

// Clamp returns x within [lo, hi]. NaN stays NaN.
func Clamp(x, lo, hi Vector) Vector { return FMIN.Of(FMAX.Of(x, lo), hi) }
