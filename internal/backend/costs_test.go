package backend

import (
	"strings"
	"testing"
)

const costedBackend = "format: 1\nextends: onnxruntime\ncosts:\n"

func TestTheTableSuitsTheProcessor(t *testing.T) {
	for _, c := range []struct {
		backend   string
		processor Processor
		want      string
	}{
		{"onnxruntime", Plain, "plain"},
		{"onnxruntime", DotProduct, "dot-product"},
		{"onnxruntime-vnni", Plain, "dot-product"},
		{"onnxruntime", AVX2, "avx2"},
		{"onnxruntime-avx2", DotProduct, "avx2"},
		{"tensorrt", Plain, "nominal"},
		{saved(t, costedBackend+"  tables: {name: mine, processors: plain, rows: {ns: {call: 1}}}"), DotProduct, "nominal"},
		{saved(t, costedBackend+"  tables: {name: mine, rows: {ns: {call: 1}}}"), DotProduct, "mine"},
	} {
		t.Setenv(ProcessorVariable, string(c.processor))
		got := must(Load(c.backend)).CostTable()
		if got.Name != c.want || got.Nominal != (c.want == "nominal") || len(got.Rows) == 0 {
			t.Errorf("%s on %s: table %q with %d rows, nominal %t; want %q", c.backend, c.processor, got.Name, len(got.Rows), got.Nominal, c.want)
		}
	}
	t.Setenv(ProcessorVariable, "vnni")
	if _, err := Load(Default); err == nil || !strings.Contains(err.Error(), ProcessorVariable) {
		t.Errorf("an unknown class of processors gives %v", err)
	}
}

func TestFaultyCosts(t *testing.T) {
	const first = "{name: a, rows: {ns: {call: 1}}}"
	for costs, want := range map[string]string{
		"use: plane":                                    `"plain"`,
		"tables: {name: a}":                             "no rows",
		"tables: {rows: {ns: {call: 1}}}":               "name of its own",
		"tables: [" + first + ", " + first + "]":        "name of its own",
		"tables: {name: a, rows: {ns: {call: -1}}}":     "not negative",
		"tables: {name: a, rows: {ns: {output: .nan}}}": "finite",
	} {
		if _, err := Load(saved(t, costedBackend+"  "+costs)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", costs, err, want)
		}
	}
}
