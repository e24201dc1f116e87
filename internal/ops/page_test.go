package ops

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
)

//go:generate go test -run TestOperatorsPageIsCurrent -rewrite-page

var rewritePage = flag.Bool("rewrite-page", false, "rewrite the lists in docs/engine.md")

const (
	operatorsPage = "../../docs/engine.md"
	pageMarker    = "<!-- `make generate` writes the rest of this page from the registry. -->\n"
	// oldestOpset is where the page starts counting: earlier opsets broadcast by other rules.
	oldestOpset = 7
)

// operatorTable lists a domain's operators, grouped by the first opset in which they run.
func operatorTable(domain string) string {
	since := map[int][]string{}
	for key, entries := range registry {
		if first := max(entries[len(entries)-1].Since, oldestOpset); key[0] == domain {
			since[first] = append(since[first], key[1])
		}
	}
	if domain != "" {
		return strings.Join(slices.Sorted(slices.Values(since[oldestOpset])), ", ") + "\n"
	}
	table := "| From opset | Operators |\n|---|---|\n"
	for _, opset := range slices.Sorted(maps.Keys(since)) {
		table += fmt.Sprintf("| %d | %s |\n", opset, strings.Join(slices.Sorted(slices.Values(since[opset])), ", "))
	}
	return table
}

func TestOperatorsPageIsCurrent(t *testing.T) {
	page, err := os.ReadFile(operatorsPage)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(page), pageMarker)
	want := fmt.Sprintf("%s%s\n## The default domain\n\n%s\n## %s\n\n%s",
		prose, pageMarker, operatorTable(""), ir.MicrosoftDomain, operatorTable(ir.MicrosoftDomain))
	if *rewritePage {
		if err := os.WriteFile(operatorsPage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Error("docs/engine.md is stale; run go generate ./internal/ops")
	}
}
