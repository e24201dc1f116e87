package tokenize

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// finder returns the start and end of each match in s, in order.
type finder func(s string) ([][]int, error)

// pattern is a literal or a regular expression.
type pattern struct {
	String string
	Regex  *expression
}

type expression struct{ Pattern, Syntax string }

const oniguruma = "oniguruma"

// UnmarshalJSON also takes a bare string, as files before version 2.0 have it.
func (e *expression) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		e.Syntax = oniguruma
		return json.Unmarshal(data, &e.Pattern)
	}
	type fields expression
	return json.Unmarshal(data, (*fields)(e))
}

// matchTimeout ends a pattern that backtracks without end. A real one takes microseconds for a match.
const matchTimeout = 10 * time.Second

func (p pattern) build() (finder, error) {
	if p.Regex == nil {
		return literal(p.String), nil
	}
	translated, ok := p.Regex.translate()
	re, err := regexp2.Compile(translated)
	if !ok || err != nil {
		return nil, unsupported("pattern", p.Regex.Pattern)
	}
	re.MatchTimeout = matchTimeout
	return func(s string) ([][]int, error) {
		matches, err := re.FindAllStringIndex(s, -1)
		if err != nil {
			return nil, fmt.Errorf("the tokenizer's pattern %q: %w", p.Regex.Pattern, err)
		}
		return matches, nil
	}, nil
}

func literal(text string) finder {
	return func(s string) (matches [][]int, _ error) {
		for end := 0; text != ""; {
			i := strings.Index(s[end:], text)
			if i < 0 {
				break
			}
			end += i + len(text)
			matches = append(matches, []int{end - len(text), end})
		}
		return matches, nil
	}
}

// each finds every character that passes the test.
func each(test func(rune) bool) finder {
	return func(s string) (matches [][]int, _ error) {
		for i, r := range s {
			if test(r) {
				matches = append(matches, []int{i, i + len(string(r))})
			}
		}
		return matches, nil
	}
}

// repeatedCount is a repetition to Oniguruma, and possessive to regexp2.
var repeatedCount = regexp.MustCompile(`\{[0-9,]+\}\+`)

// translate rewrites the anchors and nested classes, which regexp2 reads otherwise, and fails on what has no
// counterpart there.
func (e *expression) translate() (string, bool) {
	anchors := map[byte]string{'^': `\A`, '$': `\z`}
	if e.Syntax == oniguruma {
		anchors = map[byte]string{'^': `(?m:^)`, '$': `(?m:$)`}
		if repeatedCount.MatchString(e.Pattern) {
			return "", false
		}
	}
	var out strings.Builder
	depth := 0
	for rest := e.Pattern; rest != ""; {
		token := rest[:1]
		if token == `\` && len(rest) > 1 {
			token = rest[:2]
		}
		if len(token) == 2 && strings.Contains("wWbBhH", token[1:]) || depth > 0 && hasAnyPrefix(rest, "&&", "[^", "[:") {
			return "", false
		}
		rest = rest[len(token):]
		switch {
		case token == "[":
			depth++
			if depth > 1 {
				continue
			}
		case token == "]" && depth > 0:
			depth--
			if depth > 0 {
				continue
			}
		case depth == 0 && anchors[token[0]] != "":
			token = anchors[token[0]]
		}
		out.WriteString(token)
	}
	return out.String(), true
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}
