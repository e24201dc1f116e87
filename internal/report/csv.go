package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

var csvHeader = []string{
	"kind", "name", "op", "handle", "module", "sqnr_db", "local_sqnr_db", "weight_sqnr_db", "cosine", "mse", "normalized_l2",
	"max_error", "worst_sample", "cause", "weights_share", "rounding_share", "clipping_share", "flags", "output_share", "rank",
}

// CSV writes a row for each layer in graph order, with its rank among the worst, and then one for each output.
func CSV(w io.Writer, r *numsuite.Report) error {
	rows := [][]string{csvHeader}
	ranks := map[*numsuite.Layer]string{}
	for i, l := range r.WorstLayers() {
		ranks[l] = strconv.Itoa(i + 1)
	}
	for i, l := range r.Layers {
		row := []string{"layer", cell(l.Name), cell(l.Op), strconv.Itoa(l.Handle), cell(l.Module), number(l.SQNR), number(l.LocalSQNR), number(l.WeightSQNR)}
		causes := make([]string, 4)
		if c := l.Causes; c != nil {
			causes = []string{*l.Cause, number(&c.Weights), number(&c.Rounding), number(&c.Clipping)}
		}
		rows = append(rows, append(append(append(row, metricCells(l.Accumulated)...), causes...), flagCell(l.Flags), number(l.OutputShare), ranks[&r.Layers[i]]))
	}
	for _, o := range r.Outputs {
		row := []string{"output", cell(o.Name), "", "", "", number(&o.SQNR), "", ""}
		rows = append(rows, append(append(row, metricCells(&o.Metrics)...), "", "", "", "", flagCell(o.Flags), "", ""))
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func metricCells(m *metrics.Metrics) []string {
	if m == nil {
		return make([]string, 5)
	}
	return []string{number(&m.Cosine), number(&m.MSE), number(&m.NormalizedL2), number(&m.MaxError), cell(m.WorstSample)}
}

func flagCell(flags []metrics.Flag) string {
	kinds := make([]string, len(flags))
	for i, f := range flags {
		kinds[i] = f.Kind
	}
	return strings.Join(kinds, " ")
}

func number(v *float64) string {
	if v == nil {
		return ""
	}
	return strconv.FormatFloat(*v, 'g', 7, 64)
}

// cell keeps a spreadsheet from reading a name as a formula.
func cell(name string) string {
	name = text.Printable(name)
	if strings.IndexAny(strings.TrimSpace(name), "=+-@") == 0 {
		return "'" + name
	}
	return name
}
