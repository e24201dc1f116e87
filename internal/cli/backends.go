package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	pretty "github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"

	"qtool/internal/backend"
	"qtool/internal/plan"
	"qtool/internal/text"
)

func init() { commands = append(commands, newBackendsCommand) }

func newBackendsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "backends",
		Short:   "List the targets that qtool knows",
		Example: "  qtool backends\n  qtool backends show tensorrt",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return listBackends(cmd.OutOrStdout()) },
	}
	cmd.AddCommand(&cobra.Command{
		Use:       "show NAME|FILE",
		Short:     "Print the types and patterns of a target",
		Example:   "  qtool backends show onnxruntime\n  qtool backends show my-npu.yaml",
		Args:      cobra.ExactArgs(1),
		ValidArgs: backend.Backends.Shipped(),
		RunE:      func(cmd *cobra.Command, args []string) error { return showBackend(cmd.OutOrStdout(), args[0]) },
	})
	return cmd
}

func listBackends(w io.Writer) error {
	rows := [][]string{{"Name", "Target"}}
	for _, name := range backend.Backends.Shipped() {
		b, err := backend.Load(name)
		if err != nil {
			return err
		}
		rows = append(rows, []string{name, b.Description})
	}
	printTable(w, rows)
	return nil
}

func showBackend(w io.Writer, name string) error {
	b, err := backend.Load(name)
	if err != nil {
		return err
	}
	printLines(w, fmt.Sprintf("%s: %s\nFormats: %s\n", b.Name, b.Description, join(b.Formats, ", ")))
	rows := [][]string{{"Types", "Mode", "Activations", "Weights", "Granularity", "Bias"}}
	for _, t := range b.Types {
		mode, activations, weights, bias := string(t.Mode), "float", describeIntegers(t.Weight.Integers), "float"
		if t.Emulated {
			mode += ", computed in float"
		}
		if t.Mode != plan.WeightOnly {
			activations = describeIntegers(t.Activation)
		}
		if t.Weight.PairSum > 0 {
			weights += fmt.Sprintf(", pairs within %d", t.Weight.PairSum)
		}
		if t.Bias.IsInteger() {
			bias = t.Bias.String()
		}
		rows = append(rows, []string{t.Name, mode, activations, weights, join(t.Weight.Granularity, ", "), bias})
	}
	printTable(w, rows)
	printLines(w, "")
	rows = [][]string{{"Pattern", "Matches", "Needs", "Quantized", "Output", "Lowers to", "Types"}}
	for _, p := range b.Patterns {
		rows = append(rows, []string{
			p.Name, strings.ReplaceAll(join(p.Match, " > "), "|", " | "), p.When.String(), string(p.Quantize), string(p.Output),
			cmp.Or(string(p.Lower), "-"), join(p.Types, " "),
		})
	}
	printTable(w, rows)
	return nil
}

func describeIntegers(n backend.Integers) string {
	s := n.Format(n.Symmetric[0])
	return fmt.Sprintf("%s %d..%d%s", s.Type, s.Min, s.Max, map[bool]string{true: " symmetric"}[s.Symmetric])
}

func join[T any](items []T, separator string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = fmt.Sprint(item)
	}
	return strings.Join(words, separator)
}

// printTable prints rows under the headings in the first, wrapping long cells.
func printTable(w io.Writer, rows [][]string) {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Options = table.OptionsNoBordersAndSeparators
	for _, cells := range rows {
		var row table.Row
		for _, cell := range cells {
			row = append(row, pretty.WrapSoft(text.Printable(cell), 160/len(cells)+18))
		}
		t.AppendRow(row)
	}
	t.SuppressTrailingSpaces()
	printLines(w, t.Render())
}
