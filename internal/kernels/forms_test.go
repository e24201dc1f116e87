package kernels

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// named returns the first group of every match in the package's files, other than the generated declarations.
func named(t *testing.T, files, pattern string) map[string]bool {
	t.Helper()
	paths, _ := filepath.Glob(files)
	names := map[string]bool{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			names[match[1]] = names[match[1]] || !strings.Contains(path, "_stubs_")
		}
	}
	if len(names) == 0 {
		t.Fatalf("nothing in %s matches %s", files, pattern)
	}
	return names
}

func TestEveryX86RoutineHasANEONForm(t *testing.T) {
	written, called := named(t, "*_arm64.s", `TEXT ·(\w+)NEON\(`), named(t, "*_arm64.go", `(\w+)NEON\b`)
	for routine := range named(t, "*_amd64.s", `TEXT ·(\w+?)(?:AVX2|AVX512)?\(`) {
		if !written[routine] {
			t.Errorf("%s has no NEON form", routine)
		} else if !called[routine] {
			t.Errorf("the NEON form of %s is never called", routine)
		}
	}
}

// An SSE instruction that meets the upper halves of vector registers in use costs a hundred cycles or more.
func TestSSEInstructionsFollowAVZEROUPPER(t *testing.T) {
	for pair := range named(t, "*_amd64.s", `(.*\n\t[A-UW-Z]\w* .*\bX\d+\b.*)`) {
		if !strings.HasPrefix(pair, "\tVZEROUPPER") {
			t.Errorf("an SSE instruction stands among AVX ones:\n%s", pair)
		}
	}
}
