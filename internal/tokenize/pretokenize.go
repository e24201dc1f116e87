package tokenize

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// splitter hands on the words of s, none of them empty.
type splitter func(s string, word func(string))

type preTokenizer struct {
	Type  string          `json:"type"`
	Steps []*preTokenizer `json:"pretokenizers"`

	AddPrefixSpace   bool  `json:"add_prefix_space"`
	UseRegex         *bool `json:"use_regex"`
	IndividualDigits bool  `json:"individual_digits"`

	Pattern  struct{ Regex string } `json:"pattern"`
	Behavior string                 `json:"behavior"`
	Invert   bool                   `json:"invert"`
}

// maxSteps bounds a sequence of pre-tokenizers, which run nested.
const maxSteps = 64

func (p *preTokenizer) build() (splitter, error) {
	if p == nil {
		return whole, nil
	}
	switch p.Type {
	case "Sequence":
		return p.sequence()
	case "BertPreTokenizer":
		return byClass(bertClass), nil
	case "Whitespace":
		return byClass(wordClass), nil
	case "Digits":
		return byClass(p.digitClass), nil
	case "ByteLevel":
		return p.byteLevel()
	case "Split":
		if p.Behavior != "Isolated" || p.Invert || p.Pattern.Regex == "" {
			return nil, unsupported("pre-tokenizer", "Split, other than Isolated on a regular expression")
		}
		return byPattern(p.Pattern.Regex)
	}
	return nil, unsupported("pre-tokenizer", p.Type)
}

func whole(s string, word func(string)) { word(s) }

func (p *preTokenizer) sequence() (splitter, error) {
	if len(p.Steps) > maxSteps {
		return nil, unsupported("pre-tokenizer", "Sequence of over 64 steps")
	}
	all := splitter(whole)
	for _, inner := range p.Steps {
		step, err := inner.build()
		if err != nil {
			return nil, err
		}
		before := all
		all = func(s string, word func(string)) { before(s, func(s string) { step(s, word) }) }
	}
	return all, nil
}

// class says how a character takes part in words. Neighbours of the same class, from letters on, stay together.
type class int

const (
	dropped class = iota
	alone
	letters
	symbols
)

func byClass(classOf func(rune) class) splitter {
	return func(s string, word func(string)) {
		start, current := 0, dropped
		for i, r := range s {
			next := classOf(r)
			if next == current && next >= letters {
				continue
			}
			if current != dropped {
				word(s[start:i])
			}
			start, current = i, next
		}
		if current != dropped {
			word(s[start:])
		}
	}
}

func bertClass(r rune) class {
	switch {
	case unicode.IsSpace(r):
		return dropped
	case unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r):
		return alone
	}
	return letters
}

func wordClass(r rune) class {
	switch {
	case unicode.IsSpace(r):
		return dropped
	case isWordRune(r):
		return letters
	}
	return symbols
}

func (p *preTokenizer) digitClass(r rune) class {
	switch {
	case !unicode.IsNumber(r):
		return letters
	case p.IndividualDigits:
		return alone
	}
	return symbols
}

// gpt2Words is the pattern that ByteLevel stands for.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+` + spacesButLast

// byteLevel splits into words and writes each byte as one printable character.
func (p *preTokenizer) byteLevel() (splitter, error) {
	split, err := byPattern(gpt2Words)
	if p.UseRegex != nil && !*p.UseRegex {
		split = whole
	}
	return func(s string, word func(string)) {
		if p.AddPrefixSpace && !strings.HasPrefix(s, " ") {
			s = " " + s
		}
		split(s, func(w string) {
			printable := make([]rune, len(w))
			for i := range len(w) {
				printable[i] = byteRunes[w[i]]
			}
			word(string(printable))
		})
	}, err
}

// byteRunes keeps the visible characters of Latin-1, and numbers the other bytes from U+0100 on.
var byteRunes = func() (runes [256]rune) {
	next := rune(256)
	for b := range rune(256) {
		if runes[b] = b; b == ' ' || !unicode.IsPrint(b) {
			runes[b] = next
			next++
		}
	}
	return runes
}()
