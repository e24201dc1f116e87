// Package report writes numsuite's findings as text, JSON, CSV and HTML. In each, a name from a model stays text.
package report

import (
	"encoding/json"
	"io"
)

// JSON writes a report, indented.
func JSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}
