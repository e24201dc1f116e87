package report

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"regexp"

	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

var (
	//go:embed page/*.html page/*.css page/*.js
	pageFiles embed.FS

	pageTemplates = template.Must(template.New("").Funcs(template.FuncMap{
		"count": text.Count, "decibels": withUnit, "percent": percent, "sample": shortSample, "language": Language,
		"cause":    func(c string) string { return causeNames[c] },
		"goodSQNR": func() float64 { return metrics.GoodSQNR }, "poorSQNR": func() float64 { return metrics.PoorSQNR },
	}).ParseFS(pageFiles, "page/*.html"))

	imports = regexp.MustCompile(`(?m)^import [^;]*;`)
)

// frame is what every page has around its body.
type frame struct {
	Title  string
	Style  template.CSS
	Script template.JS
	// ScriptHash lets the page's policy allow that script and no other.
	ScriptHash string
	// Data is for the script, and Body for the template.
	Data, Body any
}

// writePage writes a page that needs no other file. The scripts, each after those that it imports, become one module.
func writePage(w io.Writer, name string, f frame, scripts ...string) error {
	style, err := pageFiles.ReadFile("page/page.css")
	if err != nil {
		return err
	}
	var module []byte
	for _, script := range scripts {
		source, err := pageFiles.ReadFile("page/" + script)
		if err != nil {
			return err
		}
		module = append(module, imports.ReplaceAll(source, nil)...)
	}
	// A browser hashes the script with plain line ends, whatever the checkout had.
	module = bytes.ReplaceAll(module, []byte("\r"), nil)
	hash := sha256.Sum256(module)
	f.Style, f.Script, f.ScriptHash = template.CSS(style), template.JS(module), base64.StdEncoding.EncodeToString(hash[:])
	return pageTemplates.ExecuteTemplate(w, name, f)
}

// withUnit writes an SQNR for a sentence.
func withUnit(sqnr float64) string {
	if sqnr >= metrics.ExactSQNR {
		return "exact"
	}
	return fmt.Sprintf("%.1f dB", sqnr)
}

// meanings say what each grade means for the user.
var meanings = map[metrics.Grade]string{
	metrics.Good: "The quantized model stays close to the original on these samples.",
	metrics.Fair: "The quantized model differs noticeably from the original. It may well do: try it on your own task.",
	metrics.Poor: "The quantized model is far from the original. Do not use it as it is.",
}
