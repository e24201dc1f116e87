package chat

import (
	"strings"
	"testing"
)

func TestRender(t *testing.T) {
	const (
		asked    = `[{"role": "user", "content": "Hi"}]`
		answered = `[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]`
		lines    = "{% for m in messages %}\n  {% if m.content %}\n\"{{ m.role }}\\ {{ m.content }}{%- endif -%}\n{% endfor %}\n{{ add_generation_prompt }}\n"
		named    = `{"eos_token": {"content": "</s>"}, "chat_template": [
			{"name": "default", "template": "{{ eos_token }}"}, {"name": "tool_use", "template": "{{ tools|tojson }}"}]}`
	)
	for _, c := range []struct{ source, config, messages, tools, want string }{
		{lines, "{}", asked, "null", `"user\ HiTrue`},
		{lines, "{}", answered, "null", `"user\ Hi"assistant\ YoFalse`},
		{strings.ReplaceAll(lines, "\n", "\r"), "{}", asked, "null", `"user\ HiTrue`},
		{"", named, asked, "null", "</s>"},
		{"", named, asked, `[{"z": 1, "a": [2.5, "<é>"]}]`, `[{"z": 1, "a": [2.5, "<é>"]}]`},
		{"{{ tools|tojson(indent=2) }}", "{}", asked, "[]", "error: indented JSON"},
		{"{{ raise_exception('roles must alternate') }}", "{}", asked, "null", "error: roles must alternate"},
		{lines, "{}", `[{"from": "human", "value": "Hi"}]`, "null", `error: message 1 has no "role"`},
		{lines, "{}", "[]", "null", "error: must be a list of messages"},
		{"{% if x", "{}", asked, "null", "error: not closed"},
		{"", "{}", asked, "null", "error: no chat template"},
	} {
		var got string
		template, err := New(c.source, []byte(c.config))
		if err == nil {
			got, err = template.Render([]byte(c.messages), []byte(c.tools))
		}
		if cause, fails := strings.CutPrefix(c.want, "error: "); fails != (err != nil) || fails && !strings.Contains(err.Error(), cause) || !fails && got != c.want {
			t.Errorf("%q on %s: got %q, %v; want %s", c.source, c.messages, got, err, c.want)
		}
	}
}
