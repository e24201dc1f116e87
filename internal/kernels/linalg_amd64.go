package kernels

func floatTile(t *tile) {
	switch active {
	case AVX512:
		floatTileAVX512(t)
	case AVX2:
		floatTileAVX2(t)
	default:
		floatTileGo(t, tilings[active].width)
	}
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
