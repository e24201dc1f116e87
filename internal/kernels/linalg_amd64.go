package kernels

func runTile(t *tile) {
	switch floats := t.encoding == plainFloats; {
	case active == AVX512 && floats:
		floatTileAVX512(t)
	case active == AVX512:
		integerTileAVX512(t)
	case active == AVX2 && floats:
		floatTileAVX2(t)
	case active == AVX2:
		integerTileAVX2(t)
	default:
		tileGo(t, tilings[active].width)
	}
}

// interleave does as much as fills whole vectors, and returns how many words that was.
func interleave(v *interleaving) int {
	if v.count -= v.count % lineWords; v.count == 0 || active < AVX2 {
		return 0
	}
	interleaveAVX2(v)
	return v.count
}

func packRows(p *rowPacking) {
	switch active {
	case AVX512:
		packRowsAVX512(p)
	case AVX2:
		packRowsAVX2(p)
	default:
		packRowsGo(p, tilings[active].width)
	}
}

func copyBox(b *box) {
	switch {
	case active == AVX512 && b.step == 1:
		copyBoxAVX512(b)
	case active == AVX512 && b.step == 2:
		copyBoxEvensAVX512(b)
	case active == AVX2 && b.step == 1:
		copyBoxAVX2(b)
	case active == AVX2 && b.step == 2:
		copyBoxEvensAVX2(b)
	default:
		copyBoxGo(b)
	}
}

func weighTaps(s *stencil) {
	switch active {
	case AVX512:
		weighTapsAVX512(s)
	case AVX2:
		weighTapsAVX2(s)
	default:
		weighTapsGo(s)
	}
}

func maxTaps(s *stencil) {
	switch active {
	case AVX512:
		maxTapsAVX512(s)
	case AVX2:
		maxTapsAVX2(s)
	default:
		maxTapsGo(s)
	}
}

func mix(t transform, m *mixing) {
	switch {
	case active == AVX512 && t == ofInputs:
		mixInputsAVX512(m)
	case active == AVX512 && t == ofFilters:
		mixFiltersAVX512(m)
	case active == AVX512:
		mixOutputsAVX512(m)
	case active == AVX2 && t == ofInputs:
		mixInputsAVX2(m)
	case active == AVX2 && t == ofFilters:
		mixFiltersAVX2(m)
	case active == AVX2:
		mixOutputsAVX2(m)
	default:
		mixGo(t, m)
	}
}

func dotTile(t *tile) {
	switch active {
	case AVX512:
		dotTileAVX512(t)
	case AVX2:
		dotTileAVX2(t)
	default:
		dotTileGo(t, maxDepth)
	}
}

func markNonzeros(m *marking) {
	switch active {
	case AVX512:
		markNonzerosAVX512(m)
	case AVX2:
		markNonzerosAVX2(m)
	default:
		markNonzerosGo(m)
	}
}

func runSparseTile(t *sparseTile) {
	switch active {
	case AVX512:
		sparseTileAVX512(t)
	case AVX2:
		sparseTileAVX2(t)
	default:
		sparseTileGo(t)
	}
}
