package kernels

import (
	"os"
	"testing"
)

func TestSignedByteTilesMatchTheirTwin(t *testing.T) {
	defer Use(NEON)()
	// An emulated model must take the path that it was chosen for.
	model := os.Getenv("QEMU_CPU")
	if has, known := map[string]bool{"cortex-a72": false, "neoverse-n1": true}[model]; known && has != hasDotProduct() {
		t.Fatalf("the dot-product extension of %s is misjudged", model)
	}
	if hasDotProduct() && !byteTilesAgree(false, 0xffffffff, signedBytes) {
		t.Error("the tiles differ from their twin")
	}
}
