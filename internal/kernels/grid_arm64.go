package kernels

func tryGrid(t *gridTrial) {
	if active == NEON {
		tryGridNEON(t)
	} else {
		tryGridGo(t)
	}
}

func packGrid(p *gridPacking) {
	if active == NEON {
		packGridNEON(p)
	} else {
		packGridGo(p)
	}
}
