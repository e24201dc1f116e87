package main

import "math"

// These match the constants of the Go twins.
const (
	smallestExponent   = -87.3
	negligibleExponent = -60
)

// splitExp writes e^x as 2^n * (1 + rest), where n is a whole number held in the low bits of each lane.
func (m machine) splitExp(x value) (n, rest value) {
	// Adding this leaves no bits for a fraction, and so rounds.
	const rounder = 0x1.8p23
	// ln 2 comes in two parts, the first short enough that its product with n is exact.
	const ln2High = 0x1.62e4p-1
	n = m.mulAdd(m.constant(math.Log2E), x, m.constant(rounder))
	whole := m.sub(n, m.constant(rounder))
	r := m.mulAdd(m.constant(-ln2High), whole, x)
	r = m.mulAdd(whole, m.constant(ln2High-math.Ln2), r)
	return n, m.mul(r, m.polynomial(r, 1./5040, 1./720, 1./120, 1./24, 1./6, 1./2, 1))
}

// powerOfTwo needs n within [-126, 127].
func (m machine) powerOfTwo(n value) value {
	return m.binary(addIntegers, m.unary(shiftLeft(23), n), m.constant(1))
}

// boundedExp needs x within [smallestExponent, 88].
func (m machine) boundedExp(x value) value {
	n, rest := m.splitExp(x)
	power := m.powerOfTwo(n)
	return m.mulAdd(rest, power, power)
}

// expMinusOne is accurate near zero, where e^x - 1 would cancel. It has the bounds of boundedExp.
func (m machine) expMinusOne(x value) value {
	n, rest := m.splitExp(x)
	power := m.powerOfTwo(n)
	return m.mulAdd(rest, power, m.sub(power, m.constant(1)))
}

// exp scales in two steps, so that the largest results are reached and those beyond overflow to infinity.
func (m machine) exp(x value) value {
	n, rest := m.splitExp(m.clamp(x, m.constant(smallestExponent), m.constant(89)))
	half := m.unary(shiftRight(1), n)
	result := m.mul(m.add(rest, m.constant(1)), m.powerOfTwo(half))
	result = m.mul(result, m.powerOfTwo(m.binary(subIntegers, n, half)))
	return m.ifBelow(x, m.constant(smallestExponent), m.constant(0), result)
}

// softmaxTerm is e^x for x up to zero.
func (m machine) softmaxTerm(x value) value {
	result := m.boundedExp(m.max(m.constant(negligibleExponent), x))
	return m.ifBelow(x, m.constant(negligibleExponent), m.constant(0), result)
}

func (m machine) sigmoid(x value) value {
	negated := m.clamp(m.sub(m.constant(0), x), m.constant(negligibleExponent), m.constant(-negligibleExponent))
	result := m.div(m.constant(1), m.add(m.boundedExp(negated), m.constant(1)))
	return m.ifBelow(x, m.constant(negligibleExponent), m.constant(0), result)
}

func (m machine) tanh(x value) value {
	e := m.expMinusOne(m.clamp(m.add(x, x), m.constant(-20), m.constant(20)))
	return m.div(e, m.add(e, m.constant(2)))
}

// logErfc returns ln(1 - erf(a)) for a >= 0. The polynomial is a minimax fit to that over a on [0, 4], weighted
// for the relative error of erf, which it keeps under 4e-8. Beyond 4, erf rounds to 1.
func (m machine) logErfc(a value) value {
	a = m.min(m.constant(4), a)
	return m.mul(a, m.polynomial(a,
		-4.07031811e-05, 0.00038096494, -0.00125164272, -0.000205864612, 0.0193218254, -0.10281445, -0.636616491, -1.12837921))
}

func (m machine) erf(x value) value {
	size := m.abs(m.expMinusOne(m.logErfc(m.abs(x))))
	return m.binary(or, size, m.binary(and, x, m.bits(signBit)))
}

// gelu is x/2 + |x/2| * erf(|x| / sqrt 2).
func (m machine) gelu(x value) value {
	negated := m.expMinusOne(m.logErfc(m.mul(m.abs(x), m.constant(1/math.Sqrt2))))
	half := m.mul(x, m.constant(0.5))
	return m.mulAdd(negated, m.binary(or, half, m.bits(signBit)), half)
}

// geluTanh uses (1 + tanh u) / 2 = sigmoid 2u.
func (m machine) geluTanh(x value) value {
	const k = 2 * math.Sqrt2 / math.SqrtPi
	return m.mul(x, m.sigmoid(m.mul(x, m.polynomial(m.mul(x, x), 0.044715*k, k))))
}

func (m machine) hardSigmoid(x, alpha, beta value) value {
	return m.clamp(m.add(m.mul(x, alpha), beta), m.constant(0), m.constant(1))
}

func (m machine) hardSwish(x value) value {
	return m.mul(x, m.hardSigmoid(x, m.constant(1./6), m.constant(0.5)))
}

func (m machine) prelu(x, slope value) value { return m.ifBelow(x, m.constant(0), m.mul(x, slope), x) }

// steps returns, as integers, x / scale within [lo, hi]. The conversion rounds ties to even, and NaN gives lo.
func (m machine) steps(x, scale, lo, hi value) value {
	return m.unary(toIntegers, m.min(m.binary(maxNumber, m.div(x, scale), lo), hi))
}
