package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	pretty "github.com/jedib0t/go-pretty/v6/text"

	"qtool/internal/text"
)

// page collects lines for a terminal.
type page struct{ strings.Builder }

func (p *page) linef(format string, args ...any) {
	p.WriteString(text.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// table aligns the columns with the given numbers, which count from 1, to the right.
func (p *page) table(rows [][]string, right ...int) {
	t := table.NewWriter()
	t.Style().Options, t.Style().Box.PaddingLeft, t.Style().Box.PaddingRight = table.OptionsNoBordersAndSeparators, "  ", ""
	for _, row := range rows {
		cells := make(table.Row, len(row))
		for i, cell := range row {
			cells[i] = text.Printable(cell)
		}
		t.AppendRow(cells)
	}
	configs := make([]table.ColumnConfig, len(right))
	for i, number := range right {
		configs[i] = table.ColumnConfig{Number: number, Align: pretty.AlignRight}
	}
	t.SetColumnConfigs(configs)
	t.SuppressTrailingSpaces()
	p.WriteString(t.Render() + "\n")
}

func (p *page) writeTo(w io.Writer) error {
	_, err := io.WriteString(w, p.String())
	return err
}
