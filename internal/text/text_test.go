package text

import (
	"strings"
	"testing"
)

func TestWording(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Printable("conv/é 1"), "conv/é 1"},
		{Printable("a\x1b[2J\n\u202e"), `a\x1b[2J\n\u202e`},
		{Suggest("CONV", []string{"GEMM", "conv2"}), `; did you mean "conv2"?`},
		{Suggest("b", []string{"c", "a", "d"}), `; did you mean "a"?`},
		{Suggest("b", nil), ""},
		{Count(0, "sample"), "0 samples"},
		{Count(1, "sample"), "1 sample"},
		{Count(2, "sample"), "2 samples"},
		{Some([]string{"a", "b"}, 2), "a, b"},
		{Some([]string{"a", "b", "c", "d", "e"}, 2), "a, b and 3 more"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestDecodeJSONSaysWhere(t *testing.T) {
	var out struct {
		Size int `json:"size"`
	}
	if err := DecodeJSON([]byte(`{"limit": [NaN, -Infinity], "a\"NaN": 0, "size": 3}`), &out); err != nil || out.Size != 3 {
		t.Errorf("got %v, %v", out, err)
	}
	for content, want := range map[string]string{
		"{\n\"size\": 3,\n}\n": "line 3 is not valid JSON",
		"":                     "line 1 is not valid JSON",
		`{"size": "3"}`:        "size cannot be this JSON string",
		`{"size": Infinity}`:   "size cannot be this JSON string",
		`[]`:                   "the content cannot be this JSON array",
	} {
		if err := DecodeJSON([]byte(content), &out); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func TestProgressMayBeNil(t *testing.T) {
	var events []string
	note := func(event string) func() { return func() { events = append(events, event) } }
	shown := func(label string, total int) (step, done func()) { return note(Count(total, label)), note("done") }
	for _, p := range []Progress{nil, shown} {
		step, done := p.Start("layer", 2)
		step()
		done()
	}
	if got := strings.Join(events, ", "); got != "2 layers, done" {
		t.Errorf("got %q", got)
	}
}
