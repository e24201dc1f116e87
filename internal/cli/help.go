package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flagGroup is one heading in a command's help.
type flagGroup struct {
	title string
	// names are shown in this order. After them come the flags whose usage starts with the prefix, which is cut off.
	names  []string
	prefix string
}

// flagGroups has the common ones first. A flag that is in none is among the command's own, under ownFlags.
var flagGroups = []flagGroup{
	{title: "Common", names: []string{"data", "stats", "output", "recipe", "backend", "html"}},
	{title: "Targets to meet", names: []string{"min-sqnr", "min-cosine", "max-spectral-distance", "max-accuracy-drop", "labels", "min-speedup", "time-budget"}},
	{title: ownFlags},
	{title: "Output", names: []string{"format", "external-data", "save-recipe", "top", "json", "csv", "no-previews", "save-tensors", "logged-reference", "logged-candidate"}},
	{title: "Data", names: []string{"samples", "holdout", "preprocess", "const", "mask", "skip-unreadable", "shard"}},
	{title: "Images", prefix: "images: "},
	{title: "Text", prefix: "text: "},
	{title: "Audio", names: []string{"state"}, prefix: "audio: "},
	{title: "Running the models", names: []string{"jobs", maxMemoryFlag, "engine", "runtime", "provider", "provider-option", "custom-ops", "runtime-timeout"}},
	{title: "Help", names: []string{"help", "version"}},
}

const (
	ownFlags = "Options"
	// helpWidth is where a flag's usage is wrapped.
	helpWidth = 120
)

func init() { cobra.AddTemplateFunc("groupedFlags", groupedFlags) }

// groupFlagsInHelp replaces the one alphabetical list, for root and all its commands.
func groupFlagsInHelp(root *cobra.Command) {
	const list = "Flags:\n{{.LocalFlags.FlagUsages | trimTrailingWhitespaces}}"
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), list, "{{groupedFlags .Flags | trimTrailingWhitespaces}}", 1))
}

func groupOf(f *pflag.Flag) string {
	for _, g := range flagGroups {
		if slices.Contains(g.names, f.Name) || g.prefix != "" && strings.HasPrefix(f.Usage, g.prefix) {
			return g.title
		}
	}
	return ownFlags
}

func groupedFlags(flags *pflag.FlagSet) string {
	var help strings.Builder
	// The order in which a command adds its flags keeps related ones together.
	flags.SortFlags = false
	for _, g := range flagGroups {
		group := &pflag.FlagSet{}
		add := func(f *pflag.Flag) {
			if f != nil && group.Lookup(f.Name) == nil && groupOf(f) == g.title {
				shown := *f
				shown.Usage = strings.TrimPrefix(f.Usage, g.prefix)
				group.AddFlag(&shown)
			}
		}
		for _, name := range g.names {
			add(flags.Lookup(name))
		}
		flags.VisitAll(add)
		if group.HasAvailableFlags() {
			help.WriteString(g.title + ":\n" + group.FlagUsagesWrapped(helpWidth) + "\n")
		}
	}
	return help.String()
}
