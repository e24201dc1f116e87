//go:build !amd64

package kernels

func tryGrid(t *gridTrial) { tryGridGo(t) }

func packGrid(p *gridPacking) { packGridGo(p) }
