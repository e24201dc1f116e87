package neon

import "fmt"

// Condition emits a jump to a label, which is taken if the condition's truth is as wanted.
type Condition func(wanted bool, label string)

func jump(label, format string, operands ...any) {
	add(line{format: format + label, operands: operands, target: label})
}

func either(wanted bool, yes, no string) string {
	if wanted {
		return yes
	}
	return no
}

func (x Int) compared(n Number, yes, no string) Condition {
	return func(wanted bool, label string) {
		emit("CMP %v, %v", operand(n), x)
		jump(label, either(wanted, yes, no)+" ")
	}
}

// Equals holds if x == n.
func (x Int) Equals(n Number) Condition { return x.compared(n, "BEQ", "BNE") }

// Below holds if x < n.
func (x Int) Below(n Number) Condition { return x.compared(n, "BLT", "BGE") }

// Above holds if x > n.
func (x Int) Above(n Number) Condition { return x.compared(n, "BGT", "BLE") }

// AtLeast holds if x >= n.
func (x Int) AtLeast(n Number) Condition { return x.compared(n, "BGE", "BLT") }

// NotZero holds if x != 0.
func (x Int) NotZero() Condition {
	return func(wanted bool, label string) { jump(label, either(wanted, "CBNZ", "CBZ")+" %v, ", x) }
}

// HasBit holds if the given bit of x is set.
func (x Int) HasBit(bit int) Condition {
	return func(wanted bool, label string) { jump(label, either(wanted, "TBNZ", "TBZ")+" $%d, %v, ", bit, x) }
}

func newLabel(kind string) string {
	current.labels++
	return fmt.Sprint(kind, current.labels)
}

// If emits body under a condition.
func If(c Condition, body func()) {
	end := newLabel("end")
	c(false, end)
	body()
	add(line{label: end})
}

// IfElse emits two alternatives.
func IfElse(c Condition, body, otherwise func()) {
	end := newLabel("end")
	If(c, func() {
		body()
		jump(end, "B ")
	})
	otherwise()
	add(line{label: end})
}

// DoWhile emits a loop that runs at least once.
func DoWhile(c Condition, body func()) {
	head := newLabel("loop")
	add(line{label: head})
	body()
	c(true, head)
}

// While emits a loop.
func While(c Condition, body func()) { If(c, func() { DoWhile(c, body) }) }

// Repeat emits a loop that runs body count times, and counts that register down. The count must be positive.
func Repeat(count Int, body func()) {
	DoWhile(count.NotZero(), func() {
		body()
		count.Sub(1)
	})
}

// Steps emits a loop that runs body, and takes size from left, for as long as that much is left.
func Steps(left Int, size int, body func()) {
	While(left.AtLeast(size), func() {
		body()
		left.Sub(size)
	})
}

// Return leaves the routine.
func Return() { emit("RET") }
