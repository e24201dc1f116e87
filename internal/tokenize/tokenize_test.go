package tokenize

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

const wordPieceFile = `{
	"added_tokens": [{"id": 7, "content": "[MASK]", "lstrip": true}],
	"normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
	"pre_tokenizer": {"type": "BertPreTokenizer"},
	"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 8], "sep": ["[SEP]", 9]},
	"model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9,
		"vocab": {"?": 0, "ca": 1, "cafe": 2, "##s": 3, "!": 4, "中": 5}}}`

const bpeFile = `{
	"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"}]},
	"post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [9]}},
		"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
	"model": {"merges": ["a a", ["Ġ", "aa"], "1 1"], "vocab": {"a": 1, "aa": 2, "Ġ": 3, "Ġaa": 4, "1": 5, "11": 6, "Ã": 7, "©": 8}}}`

func TestEncode(t *testing.T) {
	for _, c := range []struct {
		file  string
		limit int
		texts []string
		want  string
	}{
		{wordPieceFile, 99, []string{"CAF\u200bÉS!中ca cafx [MASK]"}, "{[8 2 3 4 5 1 0 7 9] [0 0 0 0 0 0 0 0 0]}"},
		{wordPieceFile, 99, []string{"cafessssss"}, "{[8 0 9] [0 0 0]}"},
		{wordPieceFile, 6, []string{"! ! ! !", "ca ca ca"}, "{[8 4 4 9 1 9] [0 0 0 0 1 1]}"},
		{bpeFile, 99, []string{"aaa   aa11é"}, "{[9 2 1 3 3 4 5 5 7 8] [0 0 0 0 0 0 0 0 0 0]}"},
		{bpeFile, 3, []string{strings.Repeat("a", 20_001)}, "{[9 2 2] [0 0 0]}"},
	} {
		tokenizer, err := Parse([]byte(c.file))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := tokenizer.Encode(c.limit, c.texts...); err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%.40q: got %v, %v; want %s", c.texts, got, err, c.want)
		}
	}
}

func TestUnsupportedPartsAreNamed(t *testing.T) {
	const model = `"model": {"type": "BPE", "vocab": {}}`
	for want, file := range map[string]string{
		`model "Unigram"`:            `{"model": {"vocab": [["a", 0.5]]}}`,
		`BPE option "byte_fallback"`: `{"model": {"type": "BPE", "vocab": {}, "byte_fallback": true}}`,
		`normalizer "Precompiled"`:   `{"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}, ` + model + `}`,
		`pre-tokenizer "Metaspace"`:  `{"pre_tokenizer": {"type": "Metaspace"}, ` + model + `}`,
		`pattern "\\w+"`:             `{"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "\\w+"}}, ` + model + `}`,
		`post-processor "Other"`:     `{"post_processor": {"type": "Other"}, ` + model + `}`,
		"it has no model":            `{"tokenizer_class": "BertTokenizer"}`,
	} {
		if _, err := Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzTokenizer(f *testing.F) {
	f.Add([]byte(wordPieceFile), "Cafés [MASK] 中!")
	f.Add([]byte(bpeFile), "aaa  aa 11é\n")
	f.Fuzz(func(t *testing.T, file []byte, s string) {
		tokenizer, err := Parse(file)
		if err != nil || !utf8.ValidString(s) {
			return
		}
		if e, err := tokenizer.Encode(16, s, s); err == nil && (len(e.IDs) > 16 || len(e.IDs) != len(e.Types)) {
			t.Errorf("got %v", e)
		}
	})
}
