package neon

import (
	"fmt"
	"math"
)

// Vector is a 128-bit register. It prints as its number, since instructions name it as V or as F.
type Vector struct{ *register }

// NewVector returns a register that holds nothing yet.
func NewVector() Vector { return Vector{&register{isVector: true}} }

func (v Vector) String() string { return fmt.Sprint(v.number) }

// Zero returns a new register of zeros.
func Zero() Vector {
	v := NewVector()
	emit("VMOVI $0, V%v.B16", v)
	return v
}

// Constant returns a new register with x in every lane.
func Constant(x float32) Vector { return Bits(math.Float32bits(x)) }

// Set copies another register into v.
func (v Vector) Set(from Vector) {
	add(line{format: "VMOV V%v.B16, V%v.B16", operands: []any{from, v}, isMove: true})
}

// Copy returns a new register with the value of v. It costs nothing if v is not used again.
func (v Vector) Copy() Vector {
	c := NewVector()
	c.Set(v)
	return c
}

// Lane returns a new register with one lane of v in all its own.
func (v Vector) Lane(lane int) Vector {
	c := NewVector()
	emit("VDUP V%v.S[%d], V%v.S4", v, lane, c)
	return c
}

// SetLane copies the first lane of another register into one lane of v.
func (v Vector) SetLane(lane int, from Vector) { emit("VMOV V%v.S[0], V%v.S[%d]", from, v, lane) }

// FirstBits returns the first lane as an integer.
func (v Vector) FirstBits() Int { return compute("VMOV V%v.S[0], %v", v) }

// moves are the instructions that load and store a register's first lanes. A load clears the others.
var moves = map[int]string{1: "FMOVS", 2: "FMOVD", Lanes: "FMOVQ"}

func (v Vector) load(lanes int, from Memory) { emit(moves[lanes]+from.suffix()+" %v, F%v", from, v) }

// LoadFirst returns a new register with one, two or four lanes from memory, and zero in the others.
func LoadFirst(lanes int, from Memory) Vector {
	v := NewVector()
	v.load(lanes, from)
	return v
}

// StoreFirst writes one, two or four lanes.
func (v Vector) StoreFirst(lanes int, to Memory) { emit(moves[lanes]+to.suffix()+" F%v, %v", v, to) }

// Load returns a new register with a whole vector from memory.
func Load(from Memory) Vector { return LoadFirst(Lanes, from) }

// Store writes the whole vector.
func (v Vector) Store(to Memory) { v.StoreFirst(Lanes, to) }

// Splat returns a new register with one 32-bit value in every lane.
func Splat(from Memory) Vector { return LoadFirst(1, from).Lane(0) }

// SplatNextHalf returns a new register with the 16 bits at x in each of its first four halves, and moves x past them.
func SplatNextHalf(x Int) Vector {
	v := NewVector()
	emit("VLD1R.P 2(%v), [V%v.H4]", x, v)
	return v
}

// Part is the first lanes of a vector, for loads and stores. NEON has no masks, so a count that is known only at
// run time takes branches.
type Part struct {
	fixed int
	count Int
}

// Whole is every lane, and Single the first.
var (
	Whole  = Part{fixed: Lanes}
	Single = Part{fixed: 1}
)

// First is the first count lanes, or all if there are fewer. The count must be positive.
func First(count Int) Part { return Part{count: count.AtMost(Lanes)} }

// each emits first for the longest run of one, two or four lanes in the part, and third if that leaves a lane.
func (p Part) each(first func(lanes int), third func()) {
	if p.fixed > 0 {
		first(p.fixed)
		return
	}
	IfElse(p.count.Below(Lanes), func() {
		first(1)
		If(p.count.HasBit(1), func() {
			first(2)
			If(p.count.HasBit(0), third)
		})
	}, func() { first(Lanes) })
}

// Load returns a new register with the part from memory, and zero in the other lanes.
func (p Part) Load(from Memory) Vector {
	v := NewVector()
	p.each(func(lanes int) { v.load(lanes, from) }, func() { v.SetLane(2, LoadFirst(1, from.base.At(from.offset+8))) })
	return v
}

// Store writes the part of v.
func (p Part) Store(v Vector, to Memory) {
	p.each(func(lanes int) { v.StoreFirst(lanes, to) }, func() { v.Lane(2).StoreFirst(1, to.base.At(to.offset+8)) })
}
