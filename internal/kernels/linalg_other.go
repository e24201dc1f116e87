//go:build !amd64 && !arm64

package kernels

func runTile(t *tile)              { tileGo(t, tilings[active].width) }
func interleave(*interleaving) int { return 0 }
func packRows(p *rowPacking)       { packRowsGo(p, tilings[active].width) }
func copyBox(b *box)               { copyBoxGo(b) }
func weighTaps(s *stencil)         { weighTapsGo(s) }
func maxTaps(s *stencil)           { maxTapsGo(s) }
func mix(t transform, m *mixing)   { mixGo(t, m) }
func dotTile(t *tile)              { dotTileGo(t, maxDepth) }
func markNonzeros(m *marking)      { markNonzerosGo(m) }
func runSparseTile(t *sparseTile)  { sparseTileGo(t) }
