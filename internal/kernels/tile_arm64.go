package kernels

// floatTileNEON always computes and stores a whole tile. In place of missing rows of A it reads the last again.
//
//go:noescape
func floatTileNEON(t *tile)

func runTile(t *tile) {
	const rows, width = 8, 12
	switch {
	case active != NEON || t.encoding != plainFloats:
		tileGo(t, tilings[active].width)
	case t.rows == rows && t.cols == width:
		floatTileNEON(t)
	default:
		var sums [rows * width]float32
		floatTileNEON(&tile{a: t.a, b: t.b, c: sums[:], aStride: t.aStride, cStride: width, rows: t.rows, depth: t.depth})
		for r := range t.rows {
			t.finish(r, 0, sums[r*width:][:t.cols])
		}
	}
}
