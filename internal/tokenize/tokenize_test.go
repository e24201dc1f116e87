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

const unigramFile = `{
	"added_tokens": [{"id": 9, "content": "</s>"}],
	"normalizer": {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
	"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
	"model": {"unk_id": 0, "byte_fallback": true,
		"vocab": [["<unk>", 0], ["▁", -1], ["a", -2], ["b", -2], ["▁a", -2], ["ab", -1.5], ["<0xC3>", 0], ["<0xA9>", 0]]}}`

const version2File = `{
	"piece_normalizer": {"type": "Metaspace", "replacement": "▁", "whitespace_match": "any_unicode"},
	"pre_tokenizer": {"type": "Split", "behavior": "MergedWithNext", "pattern": {"Regex": {"pattern": "[[▁]!]", "syntax": "fancy_regex"}}},
	"post_processor": {"type": "TemplateProcessing", "single": [{"seq": "A"}, {"ids": [8, 9], "type_id": 1}]},
	"truncation": {"direction": "Left"},
	"model": {"type": "BPE", "unk_token": "?", "fuse_unk": true, "byte_fallback": true, "merges": [["▁", "a"]],
		"vocab": {"?": 0, "▁": 1, "a": 2, "▁a": 3, "<0x21>": 4}}}`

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
		{unigramFile, 99, []string{"ab   a中文b é</s>a"}, "{[1 5 4 0 3 1 6 7 9 2] [0 0 0 0 0 0 0 0 0 0]}"},
		{version2File, 99, []string{"a\t\u3000 axy!"}, "{[3 3 0 4 8 9] [0 0 0 0 1 1]}"},
		{version2File, 3, []string{"a a!"}, "{[4 8 9] [0 1 1]}"},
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
		`model "Other"`:                  `{"model": {"type": "Other"}}`,
		`BPE option "dropout"`:           `{"model": {"type": "BPE", "vocab": {}, "dropout": 0.1}}`,
		`normalizer "Other"`:             `{"normalizer": {"type": "Sequence", "normalizers": [{"type": "Other"}]}, ` + model + `}`,
		`pre-tokenizer "UnicodeScripts"`: `{"pre_tokenizer": {"type": "UnicodeScripts"}, ` + model + `}`,
		"charsmap is cut short":          `{"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/wAAAAAA"}, ` + model + `}`,
		"entry 1 is not a piece":         `{"model": {"vocab": [[0.5, "a"]]}}`,
		`pattern "\\w+"`:                 `{"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "\\w+"}}, ` + model + `}`,
		`post-processor "Other"`:         `{"post_processor": {"type": "Other"}, ` + model + `}`,
		"it has no model":                `{"tokenizer_class": "BertTokenizer"}`,
	} {
		if _, err := Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzTokenizer(f *testing.F) {
	f.Add([]byte(wordPieceFile), "Cafés [MASK] 中!")
	f.Add([]byte(bpeFile), "aaa  aa 11é\n")
	f.Add([]byte(unigramFile), "ab  a中</s>é")
	f.Add([]byte(version2File), "a\t axy!")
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
