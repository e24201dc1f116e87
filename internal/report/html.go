package report

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"

	"qtool/internal/numsuite"
)

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/page.js
	pageJS string

	pageTemplate = template.Must(template.New("page").Parse(pageHTML))
)

// HTML writes a page that needs no other file. title names the two models.
func HTML(w io.Writer, r *numsuite.Report, title string) error {
	verdict := Verdict(r)
	word, _, _ := strings.Cut(verdict, ":")
	data := map[string]any{
		"Title": title, "Report": r, "Verdict": verdict, "Grade": word, "Causes": causesSentence(r), "Findings": findings(r, 20),
		"Style": template.CSS(pageCSS), "Script": template.JS(pageJS), "CauseNames": causeNames,
	}
	data["WorstLayer"] = 0
	if worst := r.WorstLayers(); len(worst) > 0 {
		data["WorstLayer"] = slices.IndexFunc(r.Layers, func(l numsuite.Layer) bool { return l.Tensor == worst[0].Tensor })
	}
	if r.Advice != nil {
		data["AdviceSentence"] = adviceSentence(r.Advice)
	}
	return pageTemplate.Execute(w, data)
}
