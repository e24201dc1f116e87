package neon

import (
	"log"
	"slices"
)

// register is virtual until allocate gives it a number.
type register struct {
	isVector bool
	number   int
	// first and last are the lines between which it holds a value.
	first, last int
}

// user is an operand that involves registers.
type user interface{ uses() []*register }

func (r *register) uses() []*register { return []*register{r} }

func (l line) registers() (all []*register) {
	for _, operand := range l.operands {
		if u, ok := operand.(user); ok {
			all = append(all, u.uses()...)
		}
	}
	return all
}

// lifetimes returns the routine's registers in the order of their first mention. A value that is carried
// round a loop must be set before the loop.
func (r *routine) lifetimes() (all []*register) {
	seen, labels := map[*register]bool{}, map[string]int{}
	for at, l := range r.lines {
		for _, v := range l.registers() {
			if !seen[v] {
				seen[v], v.first, all = true, at, append(all, v)
			}
			v.last = at
		}
		if l.label != "" {
			labels[l.label] = at
		}
		if head, backward := labels[l.target]; backward {
			for _, v := range all {
				if v.first < head && v.last > head {
					v.last = at + 1
				}
			}
		}
	}
	return all
}

// allocate is a linear scan that never spills. A result may take the register of an operand that it outlives.
func (r *routine) allocate() {
	// R18 belongs to the platform, and R27 to R30 to Go.
	const platform, integers, vectors = 18, 27, 32
	busyUntil := map[bool][]int{false: make([]int, integers), true: make([]int, vectors)}
	busyUntil[false][platform] = len(r.lines)
	for _, v := range r.lifetimes() {
		busy := busyUntil[v.isVector]
		v.number = slices.IndexFunc(busy, func(last int) bool { return last <= v.first })
		if l := r.lines[v.first]; l.isMove && l.registers()[0].last == v.first {
			v.number = l.registers()[0].number
		}
		if v.number < 0 {
			log.Fatalf("%s runs out of registers at instruction %d", r.name, v.first)
		}
		busy[v.number] = v.last
	}
}
