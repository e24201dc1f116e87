package kernels

func tryGrid(t *gridTrial) {
	switch {
	case active >= AVX512:
		tryGridAVX512(t)
	case active >= AVX2:
		tryGridAVX2(t)
	default:
		tryGridGo(t)
	}
}

func packGrid(p *gridPacking) {
	switch {
	case active >= AVX512:
		packGridAVX512(p)
	case active >= AVX2:
		packGridAVX2(p)
	default:
		packGridGo(p)
	}
}
