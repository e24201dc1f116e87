package dataset

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

const tinyTokenizer = `{"pre_tokenizer": {"type": "BertPreTokenizer"}, "padding": {"pad_id": 9},
	"model": {"type": "WordPiece", "unk_token": "?", "max_input_chars_per_word": 9, "vocab": {"?": 0, "a": 1, "b": 2}}}`

func TestTextFilesAsPeopleSaveThem(t *testing.T) {
	opts := Options{Text: Text{Tokenizer: save(t, "tokenizer.json", []byte("\ufeff"+tinyTokenizer))}}
	const clean = "int32[1 2] [1 2] | int32[1 1] [2]"
	for name, c := range map[string][2]string{
		"plain.txt":   {"a b\nb", clean},
		"windows.txt": {"\ufeffa b\r\n\r\n  \r\nb\r\n\r\n", clean},
		"mac.txt":     {"a b\r\rb\r", clean},
		"utf16.txt":   {utf16("a b\r\nb\r\n"), clean},
		"lines.jsonl": {`{"text": "a b", "id": 1}` + "\n\n" + `"b"`, clean},
		"latin1.txt":  {"a\n\nb \xe9\n", "error: latin1.txt:3: not UTF-8"},
		"keys.jsonl":  {`{"sentence": "a"}`, `error: keys.jsonl:1: no string at key "text"; choose with --text-key among sentence`},
		"array.json":  {"[\n\"a\"\n]", "error: array.json:1: not one JSON value a line"},
		"pointer.txt": {"version https://git-lfs.github.com/spec/v1\nsize 1\n", "error: Git LFS pointer"},
		"blank.txt":   {"\n \n", "error: holds 0 lines"},
		"long.txt":    {strings.Repeat("a", maxLineBytes+1), "error: line 1 is over the limit"},
	} {
		expect(t, name, contents(t, save(t, name, []byte(c[0])), []*ir.Value{input("x", tensor.Int32, -1, -1)}, opts), c[1])
	}
}

func TestConversationsAreRenderedByATemplate(t *testing.T) {
	const messages = `[{"role": "user", "content": "b"}]`
	path := save(t, "chat.jsonl", []byte(messages+"\n"+`{"id": 1, "messages": `+messages+"}"))
	opts := Options{Text: Text{Tokenizer: save(t, "tokenizer.json", []byte(tinyTokenizer))}}
	read := func() string { return contents(t, path, []*ir.Value{input("x", tensor.Int32, -1)}, opts) }
	beside := func(name, content string) {
		if err := os.WriteFile(filepath.Join(filepath.Dir(opts.Text.Tokenizer), name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, "none", read(), "error: there is no chat template; give --chat-template")
	beside("tokenizer_config.json", `{"bos_token": "a", "chat_template": "{{ bos_token }} {{ messages[0].content }}"}`)
	expect(t, "in the config", read(), "int32[2] [1 2] | int32[2] [1 2]")
	beside("chat_template.jinja", "{{ messages[0].content }} {{ bos_token }}")
	expect(t, "in its own file", read(), "int32[2] [2 1] | int32[2] [2 1]")
	opts.Text.ChatTemplate = save(t, "mine.jinja", []byte("{{ bos_token }}"))
	expect(t, "named", read(), "int32[1] [1] | int32[1] [1]")
	opts.Text.ChatTemplate = save(t, "mine.jinja", nil)
	expect(t, "empty", read(), "error: mine.jinja is empty")
	opts.Text.ChatTemplate += "x"
	expect(t, "missing", read(), "error: mine.jinjax")
}

func TestTextFillsEveryInput(t *testing.T) {
	opts := Options{Text: Text{Tokenizer: save(t, "tokenizer.json", []byte(tinyTokenizer))}}
	path := save(t, "lines.txt", []byte("a b a b\nb\n"))
	inputs := []*ir.Value{
		input("attention_mask", tensor.Bool, 2, 3), input("input_ids", tensor.Int64, 2, 3), input("position_ids", tensor.Int32, 2, 3),
		input("past_key_values.0.key", tensor.Float16, -1, 4, -1, 8), input("use_cache_branch", tensor.Bool, 1),
	}
	expect(t, "decoder", contents(t, path, inputs, opts),
		"bool[2 3] [1 1 1 1 0 0], int64[2 3] [1 2 1 2 9 9], int32[2 3] [0 1 2 0 1 2], float16[2 4 0 8] [], bool[1] [0]")
	expect(t, "unknown input", contents(t, path, append(inputs, input("temperature", tensor.Float32)), opts), "error: give --const temperature=VALUE")
	opts.Text.MaxLength, opts.Text.Pad = 2, true
	expect(t, "padded", contents(t, path, []*ir.Value{input("x", tensor.Int64, -1)}, opts), "int64[2] [1 2] | int64[2] [2 9]")
	opts.Text.MaxLength = 4
	expect(t, "too long", contents(t, path, inputs, opts), "error: the model takes 3 tokens")
}

func FuzzTextLines(f *testing.F) {
	f.Add([]byte("\ufeffa b\r\n\r\nb\n"), false)
	f.Add([]byte(utf16("a b\r\nb")), false)
	f.Add([]byte(`{"text": "a b", "id": 1}`+"\n\n"+`"b"`), true)
	settings := Text{Tokenizer: save(f, "tokenizer.json", []byte(tinyTokenizer))}
	r, err := newTextReader([]*ir.Value{input("x", tensor.Int32, 1, 4)}, settings)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, content []byte, isJSON bool) {
		r.file, r.json = &lineFile{content: io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))}, isJSON
		numbers, _ := r.file.index()
		for _, number := range slices.Backward(numbers[:min(len(numbers), 8)]) {
			if line, err := r.file.line(number); err != nil || strings.TrimSpace(line) == "" {
				t.Fatalf("line %d is %q: %v", number, line, err)
			}
			if feed, err := r.read([]int32{number}, new(buffers)); err == nil && feed[0].Len() != 4 {
				t.Errorf("line %d gives %s", number, feed[0])
			}
		}
	})
}
