package main

import "math"

// value is one quantity in each of the vectors that a loop handles at a time. Emitting every instruction for
// all of them together hides its latency. A value of one register stands for the same in every vector.
type value []register

func (v value) at(i int) register { return v[min(i, len(v)-1)] }

// machine emits arithmetic on values for one target.
type machine struct{ target }

// fresh returns new registers for a result computed from the operands.
func fresh(t target, operands ...value) value {
	n := 1
	for _, v := range operands {
		n = max(n, len(v))
	}
	out := make(value, n)
	for i := range out {
		out[i] = t.vector()
	}
	return out
}

func (m machine) constant(x float64) value { return m.bits(math.Float32bits(float32(x))) }

// unary and binary apply an instruction to each vector.
func (m machine) unary(operation instruction, x value) value {
	out := fresh(m, x)
	for i := range out {
		m.emit(operation, out[i], x[i])
	}
	return out
}

func (m machine) binary(operation instruction, x, y value) value {
	out := fresh(m, x, y)
	for i := range out {
		m.emit(operation, out[i], x.at(i), y.at(i))
	}
	return out
}

func (m machine) add(x, y value) value { return m.binary(addFloats, x, y) }
func (m machine) sub(x, y value) value { return m.binary(subFloats, x, y) }
func (m machine) mul(x, y value) value { return m.binary(mulFloats, x, y) }
func (m machine) div(x, y value) value { return m.binary(divFloats, x, y) }

// min, max and clamp leave a NaN in x as it is.
func (m machine) min(limit, x value) value    { return m.binary(minimum, limit, x) }
func (m machine) max(limit, x value) value    { return m.binary(maximum, limit, x) }
func (m machine) clamp(x, lo, hi value) value { return m.min(hi, m.max(lo, x)) }

const signBit = 1 << 31

func (m machine) abs(x value) value { return m.binary(and, x, m.bits(signBit-1)) }

// polynomial takes its coefficients from the highest power down.
func (m machine) polynomial(x value, coefficients ...float64) value {
	sum := m.constant(coefficients[0])
	for _, c := range coefficients[1:] {
		sum = m.mulAdd(sum, x, m.constant(c))
	}
	return sum
}

// fold emits a loop over n elements that combines their terms, and returns the result in a register's first lane.
func (m machine) fold(n register, identity float64, combine instruction, term func(span) value) register {
	var totals value
	for range m.unroll() {
		totals = append(totals, m.constant(identity)...)
	}
	m.loop("fold", n, func(s span) {
		for i, r := range term(s) {
			s.fill(r, identity)
			m.emit(combine, totals[i], r, totals[i])
		}
	})
	for _, r := range totals[1:] {
		m.emit(combine, totals[0], totals[0], r)
	}
	return m.acrossLanes(totals[0], combine)
}
