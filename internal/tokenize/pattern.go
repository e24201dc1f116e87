package tokenize

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// spacesButLast ends the pattern of every GPT-style tokenizer: a run of white space leaves its last character to
// the word that follows. Package regexp has no lookahead, so byPattern does that step itself.
const spacesButLast = `|\s+(?!\S)|\s+`

// unicodeSpaces is what \s means to the tokenizers library.
const unicodeSpaces = `\t-\r\x{85}\p{Z}`

// byPattern makes a word of each match and of the text between matches.
func byPattern(pattern string) (splitter, error) {
	body, givesBack := strings.CutSuffix(pattern, spacesButLast)
	if givesBack {
		body += `|(\s+)`
	}
	translated, ok := translate(body)
	re, err := regexp.Compile(translated)
	if !ok || err != nil || re.MatchString("") {
		return nil, unsupported("pre-tokenizer pattern", pattern)
	}
	return func(s string, word func(string)) {
		for s != "" {
			match := re.FindStringSubmatchIndex(s)
			if match == nil || match[0] == match[1] {
				word(s)
				return
			}
			start, end := match[0], match[1]
			if _, last := utf8.DecodeLastRuneInString(s[:end]); givesBack && match[len(match)-1] >= 0 && end < len(s) && end-last > start {
				end -= last
			}
			if start > 0 {
				word(s[:start])
			}
			word(s[start:end])
			s = s[end:]
		}
	}, nil
}

// translate spells out \s. It fails on anchors and the other classes, which package regexp reads otherwise.
func translate(pattern string) (string, bool) {
	var out strings.Builder
	inClass := false
	for i := 0; i < len(pattern); i++ {
		c := pattern[i]
		if c != '\\' || i+1 == len(pattern) {
			if !inClass && (c == '^' || c == '$') {
				return "", false
			}
			inClass = c == '[' || inClass && c != ']'
			out.WriteByte(c)
			continue
		}
		i++
		switch c = pattern[i]; {
		case strings.IndexByte("SwWdDbBAzZh", c) >= 0:
			return "", false
		case c == 's' && inClass:
			out.WriteString(unicodeSpaces)
		case c == 's':
			out.WriteString("[" + unicodeSpaces + "]")
		default:
			out.WriteString(pattern[i-1 : i+1])
		}
	}
	return out.String(), true
}
