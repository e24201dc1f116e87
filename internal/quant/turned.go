package quant

// Turned narrows the symmetric parameters p of the range [lo, hi] by giving the end of larger magnitude the
// scheme's least integer, which lies one step further from the zero point than its greatest. The scale is
// negative when that end is hi.
func (s Scheme) Turned(p Params, lo, hi float32) Params {
	p.Scale *= float32(s.Max-p.Zero) / float32(p.Zero-s.Min)
	if hi > -lo {
		p.Scale = -p.Scale
	}
	return p
}
