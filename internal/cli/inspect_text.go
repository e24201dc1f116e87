package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	pretty "github.com/jedib0t/go-pretty/v6/text"

	"qtool/internal/inspect"
	"qtool/internal/plan"
	"qtool/internal/text"
)

// printInspection prints a report, with at most top entries in each list unless that is 0.
func printInspection(w io.Writer, r *inspect.Report, planned *plan.Plan, top int) {
	var opsets, operators []string
	for _, domain := range slices.Sorted(maps.Keys(r.Opsets)) {
		opsets = append(opsets, fmt.Sprint(text.Printable(domain), " ", r.Opsets[domain]))
	}
	printLines(w, fmt.Sprintf("A %s model of %s: IR %d, opsets %s", r.Kind, humanize.Bytes(uint64(r.Bytes)), r.IRVersion, strings.Join(opsets, ", ")))
	printPorts(w, "Inputs", r.Inputs)
	printPorts(w, "Outputs", r.Outputs)
	for _, o := range r.Operators {
		operators = append(operators, fmt.Sprint(text.Printable(o.Op), ":", o.Count))
	}
	printSection(w, "Operators", strings.Split(pretty.WrapSoft(strings.Join(operators, " "), 110), "\n"))
	printSection(w, "Not supported by qtool's engine", r.Unsupported)
	printLargestLayers(w, r, top)
	if planned != nil {
		printLines(w, "")
		printLayers(w, "To quantize for "+text.Printable(planned.Backend), planned.Layers)
		printSection(w, "Warnings", planned.Warnings)
	}
	if r.Target != nil {
		printTarget(w, r.Target, top)
	}
}

func printSection(w io.Writer, heading string, lines []string) {
	if len(lines) > 0 {
		printLines(w, "\n"+heading+":")
	}
	for _, line := range lines {
		printLines(w, "  "+text.Printable(strings.TrimRight(line, " ")))
	}
}

func printPorts(w io.Writer, heading string, ports []inspect.Port) {
	lines := make([]string, len(ports))
	for i, p := range ports {
		if lines[i] = p.Name + "  " + p.Type; p.Shape != nil {
			lines[i] += "[" + strings.Join(p.Shape, ", ") + "]"
		}
	}
	printSection(w, heading, lines)
}

func printLargestLayers(w io.Writer, r *inspect.Report, top int) {
	if len(r.Layers) == 0 {
		return
	}
	layers := slices.SortedStableFunc(slices.Values(r.Layers), func(a, b inspect.Layer) int { return b.Bytes - a.Bytes })
	rows := [][]string{{"Largest layers", "Operator", "Size", "Of the file", "Largest constant"}}
	for _, l := range layers[:min(cmp.Or(top, len(layers)), len(layers))] {
		share := fmt.Sprintf("%.1f%%", 100*float64(l.Bytes)/float64(r.Bytes))
		rows = append(rows, []string{l.Name, l.Op, humanize.Bytes(uint64(l.Bytes)), share, fmt.Sprint(l.Type, l.Shape)})
	}
	printLines(w, "")
	printTable(w, rows)
}

// finding is the nodes of which one thing is said.
type finding struct {
	said  string
	names []string
	ops   map[string]int
}

// findings keeps them in the order in which they were first made.
type findings []*finding

func (f *findings) add(said, name, op string) {
	i := slices.IndexFunc(*f, func(old *finding) bool { return old.said == said })
	if i < 0 {
		i, *f = len(*f), append(*f, &finding{said: said, ops: map[string]int{}})
	}
	(*f)[i].names = append((*f)[i].names, name)
	(*f)[i].ops[op]++
}

func (f findings) lines(top int, named bool) (lines []string) {
	for _, one := range f {
		var counts []string
		for _, op := range slices.SortedStableFunc(slices.Values(slices.Sorted(maps.Keys(one.ops))), func(a, b string) int { return one.ops[b] - one.ops[a] }) {
			counts = append(counts, fmt.Sprint(one.ops[op], " ", op))
		}
		if lines = append(lines, text.Some(counts, cmp.Or(top, len(counts)))+": "+one.said); named || top == 0 {
			lines = append(lines, "    "+text.Some(one.names, cmp.Or(top, len(one.names))))
		}
	}
	return lines
}

func printTarget(w io.Writer, t *inspect.Target, top int) {
	for _, section := range []struct {
		heading string
		runs    []inspect.Runs
		// named is set for the bad news, in which the names matter.
		named bool
	}{
		{"On integers in " + text.Printable(t.Backend), []inspect.Runs{inspect.OnIntegers, inspect.WeightOnly, inspect.Fused}, false},
		{"In float", []inspect.Runs{inspect.InFloat}, false},
		{"Quantized, but falling back to float", []inspect.Runs{inspect.Fallback}, true},
		{"Refused, so the model will not load", []inspect.Runs{inspect.Refused}, true},
	} {
		var found findings
		for _, v := range t.Nodes {
			if slices.Contains(section.runs, v.Runs) {
				found.add(v.Reason, v.Name, v.Op)
			}
		}
		printSection(w, section.heading, found.lines(top, section.named))
	}
	printTraps(w, t.Traps, top)
}

// printTraps prints the first few traps of each kind.
func printTraps(w io.Writer, traps []inspect.Trap, top int) {
	byKind := map[string][]string{}
	for _, t := range traps {
		heading := fmt.Sprintf("Trap %s, which gives %s", t.Kind, t.Effect)
		byKind[heading] = append(byKind[heading], t.Name+": "+t.Message)
	}
	for _, heading := range slices.Sorted(maps.Keys(byKind)) {
		lines := byKind[heading]
		if top > 0 && len(lines) > top {
			lines = append(lines[:top:top], fmt.Sprintf("and %d more", len(lines)-top))
		}
		printSection(w, heading, lines)
	}
	if len(traps) == 0 {
		printLines(w, "\nNo traps found.")
	}
}
