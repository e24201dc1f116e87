//go:build !amd64 && !arm64

package kernels

func runTile(t *tile) { tileGo(t, tilings[active].width) }
