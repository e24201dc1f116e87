package neon

import (
	"fmt"
	"math/bits"
)

// Int is a general register. Methods that return an Int make a new one, and the others change their receiver.
type Int struct{ *register }

func newInt() Int { return Int{&register{}} }

func (x Int) String() string { return fmt.Sprint("R", x.number) }

// Number is an Int or an int.
type Number any

func operand(n Number) any {
	if constant, ok := n.(int); ok {
		return fmt.Sprint("$", constant)
	}
	return n.(Int)
}

// compute emits an instruction whose last operand is a new register.
func compute(format string, operands ...any) Int {
	x := newInt()
	emit(format, append(operands, x)...)
	return x
}

// Copy returns a new register that holds n.
func Copy(n Number) Int {
	x := newInt()
	_, isMove := n.(Int)
	add(line{format: "MOVD %v, %v", operands: []any{operand(n), x}, isMove: isMove})
	return x
}

// LoadInt loads 64 bits.
func LoadInt(from Memory) Int { return compute("MOVD"+from.suffix()+" %v, %v", from) }

// Store writes x.
func (x Int) Store(to Memory) { emit("MOVD %v, %v", x, to) }

// Add adds n to x.
func (x Int) Add(n Number) { emit("ADD %v, %v", operand(n), x) }

// Sub subtracts n from x.
func (x Int) Sub(n Number) { emit("SUB %v, %v", operand(n), x) }

// Plus returns x + n.
func (x Int) Plus(n Number) Int { return compute("ADD %v, %v, %v", operand(n), x) }

// Minus returns x - n.
func (x Int) Minus(n Number) Int { return compute("SUB %v, %v, %v", operand(n), x) }

// Element returns the address of 32-bit element i of those at x.
func (x Int) Element(i Int) Int { return compute("ADD %v<<2, %v, %v", i, x) }

// Spaced returns count addresses that start at x and lie stride apart.
func (x Int) Spaced(stride Int, count int) []Int {
	all := []Int{Copy(x)}
	for len(all) < count {
		all = append(all, all[len(all)-1].Plus(stride))
	}
	return all
}

// Times returns x times a power of two.
func (x Int) Times(power uint) Int { return compute("LSL $%d, %v, %v", bits.TrailingZeros(power), x) }

// Product returns x times y.
func (x Int) Product(y Int) Int { return compute("MUL %v, %v, %v", y, x) }

// AtMost returns the smaller of x and limit.
func (x Int) AtMost(limit int) Int {
	bound := Copy(limit)
	emit("CMP %v, %v", bound, x)
	return compute("CSEL LT, %v, %v, %v", x, bound)
}

// TakeLowestBit clears the lowest bit that is set in x, and returns its number.
func (x Int) TakeLowestBit() Int {
	number := compute("CLZ %v, %v", compute("RBIT %v, %v", x))
	emit("AND %v, %v", x.Minus(1), x)
	return number
}

// Memory is an address.
type Memory struct {
	base   Int
	offset int
	// symbol, if set, stands in place of the offset.
	symbol string
	// advances says that the offset is added to the base after the access, and not to the address.
	advances bool
}

// At returns the address that lies some bytes after x.
func (x Int) At(offset int) Memory { return Memory{base: x, offset: offset} }

// Next returns the address in x, which the access then moves on by some bytes.
func (x Int) Next(bytes int) Memory { return Memory{base: x, offset: bytes, advances: true} }

func (m Memory) String() string {
	switch {
	case m.base == Int{}:
		return m.symbol
	case m.symbol != "":
		return fmt.Sprintf("%s(%v)", m.symbol, m.base)
	}
	return fmt.Sprintf("%d(%v)", m.offset, m.base)
}

func (m Memory) suffix() string {
	if m.advances {
		return ".P"
	}
	return ""
}

func (m Memory) uses() []*register {
	if m.base == (Int{}) {
		return nil
	}
	return m.base.uses()
}

// Prefetch asks for the line at x in the second-level cache.
func (x Int) Prefetch() { emit("PRFM (%v), PLDL2KEEP", x) }
