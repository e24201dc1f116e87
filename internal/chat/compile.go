package chat

import (
	"errors"
	"regexp"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// inside is the content of a tag, whose closer does not count within quotes.
const inside = `(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^'"])*?`

var (
	tags     = regexp.MustCompile(`(?s)\{#.*?#\}|\{%` + inside + `%\}|\{\{` + inside + `\}\}`)
	rawBlock = regexp.MustCompile(`\{%-?\s*raw\b`)
	// indentedJSON comes out of the library with sorted keys and escapes for HTML.
	indentedJSON = regexp.MustCompile(`tojson\s*\([^)]*indent`)
	lineEnds     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	escaper      = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// program is one compiled template.
type program struct {
	*jinja.Template
	indentsJSON bool
}

// compile trims the text between tags itself, and hands it to the library as string literals. The library's own
// trimming reaches across a neighbouring tag, and drops white space that Jinja keeps.
func compile(source string) (*program, error) {
	if rawBlock.MatchString(source) {
		return nil, errors.New("a raw block is not supported")
	}
	source = strings.TrimSuffix(lineEnds.Replace(source), "\n")
	var out strings.Builder
	done, before := 0, ""
	for _, at := range append(tags.FindAllStringIndex(source, -1), []int{len(source), len(source)}) {
		between, tag := source[done:at[0]], source[at[0]:at[1]]
		if strings.Contains(between, "{%") || strings.Contains(between, "{{") {
			return nil, errors.New("a tag is not closed")
		}
		if between = trim(before, between, tag); between != "" {
			out.WriteString(`{{ "` + escaper.Replace(between) + `" }}`)
		}
		out.WriteString(tag)
		done, before = at[1], tag
	}
	template, err := jinja.Compile(out.String())
	return &program{template, indentedJSON.MatchString(source)}, err
}

// trim applies the tags' minus signs, and the options lstrip_blocks and trim_blocks that Transformers sets.
// A tag is empty at either end of the template.
func trim(before, s, after string) string {
	isBlock := func(tag string) bool { return tag != "" && tag[1] != '{' }
	unindented := strings.TrimRight(s, " \t")
	startsLine := strings.HasSuffix(unindented, "\n") || unindented == "" && before == ""
	if after != "" && after[2] == '-' {
		s = strings.TrimRightFunc(s, unicode.IsSpace)
	} else if isBlock(after) && startsLine {
		s = unindented
	}
	if before != "" && before[len(before)-3] == '-' {
		return strings.TrimLeftFunc(s, unicode.IsSpace)
	}
	if isBlock(before) {
		return strings.TrimPrefix(s, "\n")
	}
	return s
}
