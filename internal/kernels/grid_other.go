//go:build !amd64 && !arm64

package kernels

func tryGrid(t *gridTrial) { tryGridGo(t) }

func packGrid(p *gridPacking) { packGridGo(p) }
