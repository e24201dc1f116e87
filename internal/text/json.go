package text

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
)

var stringOrNonFinite = regexp.MustCompile(`"(?:\\.|[^"\\])*"|-?Infinity|NaN`)

// DecodeJSON is json.Unmarshal with errors that give the line or the key, and name no Go type. Python writes NaN and
// Infinity bare, as in Mamba's config.json. They become strings, so that only a key that needs a number fails on them.
func DecodeJSON(content []byte, out any) error {
	err := json.Unmarshal(content, out)
	if errors.As(err, new(*json.SyntaxError)) {
		content = stringOrNonFinite.ReplaceAllFunc(content, func(token []byte) []byte {
			if token[0] == '"' {
				return token
			}
			return fmt.Appendf(nil, "%q", token)
		})
		err = json.Unmarshal(content, out)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON: %w", 1+bytes.Count(content[:max(syntax.Offset-1, 0)], []byte("\n")), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be this JSON %s", cmp.Or(wrong.Field, "the content"), wrong.Value)
	}
	return err
}
