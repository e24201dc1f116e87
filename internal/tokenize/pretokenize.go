package tokenize

import (
	"cmp"
	"strings"
	"unicode"
)

// preTokenizer is also the piece_normalizer of a version 2.0 file, which rewrites words and splits none.
type preTokenizer struct {
	Type  string          `json:"type"`
	Steps []*preTokenizer `json:"pretokenizers"`

	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex         *bool  `json:"use_regex"`
	IndividualDigits bool   `json:"individual_digits"`
	Delimiter        string `json:"delimiter"`
	Length           int    `json:"length"`

	Pattern  pattern `json:"pattern"`
	Behavior string  `json:"behavior"`
	Invert   bool    `json:"invert"`

	Replacement     string `json:"replacement"`
	PrependScheme   string `json:"prepend_scheme"`
	Split           *bool  `json:"split"`
	Prepend         string `json:"prepend"`
	WhitespaceMatch string `json:"whitespace_match"`
}

// onByDefault reads an option that a file may leave out.
func onByDefault(option *bool) bool { return option == nil || *option }

func (p *preTokenizer) build() (splitter, error) {
	if p == nil {
		return chain(), nil
	}
	switch p.Type {
	case "Sequence":
		steps, err := buildEach(p.Steps, (*preTokenizer).build)
		return chain(steps...), err
	case "BertPreTokenizer":
		return byClass(bertClass), nil
	case "Whitespace":
		return byClass(wordClass), nil
	case "WhitespaceSplit":
		return byDelimiters(each(unicode.IsSpace), "Removed", false)
	case "CharDelimiterSplit":
		return byDelimiters(literal(p.Delimiter), "Removed", false)
	case "Punctuation":
		return byDelimiters(each(isPunctuation), cmp.Or(p.Behavior, "Isolated"), false)
	case "Digits":
		if p.IndividualDigits {
			return byDelimiters(each(unicode.IsNumber), "Isolated", false)
		}
		return byDelimiters(each(unicode.IsNumber), "Contiguous", false)
	case "FixedLength":
		return byLength(max(p.Length, 1)), nil
	case "ByteLevel":
		return p.byteLevel()
	case "Metaspace":
		return p.metaspace()
	case "Split":
		return byPattern(p.Pattern, cmp.Or(p.Behavior, "Isolated"), p.Invert)
	}
	return nil, unsupported("pre-tokenizer", p.Type)
}

func (p *preTokenizer) buildPieceNormalizer() (splitter, error) {
	switch {
	case p == nil:
		return chain(), nil
	case p.Type == "PrefixSpace":
		return prefixSpace, nil
	case p.Type == "Metaspace":
		return p.markSpaces(cmp.Or(p.Prepend, "always"))
	}
	return nil, unsupported("piece normalizer", p.Type)
}

func byPattern(p pattern, behavior string, invert bool) (splitter, error) {
	find, err := p.build()
	if err != nil {
		return nil, err
	}
	return byDelimiters(find, behavior, invert)
}

func prefixSpace(s string, _ bool) ([]string, error) {
	return []string{" " + strings.TrimPrefix(s, " ")}, nil
}

func (p *preTokenizer) metaspace() (splitter, error) {
	scheme := cmp.Or(p.PrependScheme, "always")
	if !onByDefault(p.AddPrefixSpace) {
		scheme = "never"
	}
	mark, err := p.markSpaces(scheme)
	if err != nil || !onByDefault(p.Split) {
		return mark, err
	}
	split, err := byDelimiters(literal(p.Replacement), "MergedWithNext", false)
	return chain(mark, split), err
}

// markSpaces writes spaces as the replacement, and puts one in front as the scheme says.
func (p *preTokenizer) markSpaces(scheme string) (splitter, error) {
	if scheme != "always" && scheme != "first" && scheme != "never" {
		return nil, unsupported("prepend scheme", scheme)
	}
	return func(s string, leading bool) ([]string, error) {
		if p.WhitespaceMatch == "any_unicode" {
			s = strings.Join(strings.Fields(s), " ")
		}
		if s == "" {
			return nil, nil
		}
		s = strings.ReplaceAll(s, " ", p.Replacement)
		if scheme == "always" || scheme == "first" && leading {
			s = p.Replacement + strings.TrimPrefix(s, p.Replacement)
		}
		return []string{s}, nil
	}, nil
}

// gpt2Words is the pattern that ByteLevel stands for.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func (p *preTokenizer) byteLevel() (splitter, error) {
	var steps []splitter
	if p.AddPrefixSpace != nil && *p.AddPrefixSpace {
		steps = append(steps, prefixSpace)
	}
	if onByDefault(p.UseRegex) {
		split, err := byPattern(pattern{Regex: &expression{Pattern: gpt2Words}}, "Isolated", false)
		if err != nil {
			return nil, err
		}
		steps = append(steps, split)
	}
	spell := func(s string, _ bool) ([]string, error) { return []string{printableBytes(s)}, nil }
	return chain(append(steps, spell)...), nil
}

// printableBytes writes each byte as one printable character.
func printableBytes(s string) string {
	printable := make([]rune, len(s))
	for i := range len(s) {
		printable[i] = byteRunes[s[i]]
	}
	return string(printable)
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
