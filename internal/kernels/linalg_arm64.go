package kernels

func runTile(t *tile) {
	switch {
	case active != NEON:
		tileGo(t, tilings[active].width)
	case t.encoding == plainFloats:
		floatTileNEON(t)
	default:
		integerTileNEON(t)
	}
}

// interleave does as much as fills whole vectors, and returns how many words that was.
func interleave(v *interleaving) int {
	if v.count -= v.count % lineWords; active != NEON {
		return 0
	}
	interleaveNEON(v)
	return v.count
}

func packRows(p *rowPacking) {
	if active == NEON {
		packRowsNEON(p)
	} else {
		packRowsGo(p, tilings[active].width)
	}
}

func copyBox(b *box) {
	switch {
	case active == NEON && b.step == 1:
		copyBoxNEON(b)
	case active == NEON && b.step == 2:
		copyBoxEvensNEON(b)
	default:
		copyBoxGo(b)
	}
}

func weighTaps(s *stencil) {
	if active == NEON {
		weighTapsNEON(s)
	} else {
		weighTapsGo(s)
	}
}

func maxTaps(s *stencil) {
	if active == NEON {
		maxTapsNEON(s)
	} else {
		maxTapsGo(s)
	}
}

func mix(t transform, m *mixing) {
	switch {
	case active != NEON:
		mixGo(t, m)
	case t == ofInputs:
		mixInputsNEON(m)
	case t == ofFilters:
		mixFiltersNEON(m)
	default:
		mixOutputsNEON(m)
	}
}

func dotTile(t *tile) {
	if active == NEON {
		dotTileNEON(t)
	} else {
		dotTileGo(t, maxDepth)
	}
}

func markNonzeros(m *marking) {
	if active == NEON {
		markNonzerosNEON(m)
	} else {
		markNonzerosGo(m)
	}
}

func runSparseTile(t *sparseTile) {
	if active == NEON {
		sparseTileNEON(t)
	} else {
		sparseTileGo(t)
	}
}
