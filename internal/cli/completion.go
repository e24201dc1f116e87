package cli

import (
	"github.com/spf13/cobra"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/observe"
	"qtool/internal/plan"
	"qtool/internal/recipe"
)

// completeFlags offers the shell the names that cmd's flags take. Where none fits, the shell offers files.
func completeFlags(cmd *cobra.Command) {
	choices := dataset.PreprocessChoices()
	for flag, names := range map[string][]string{
		"backend": backend.Backends.Shipped(), "recipe": recipe.Recipes.Shipped(), "observer": observe.Methods,
		"format":     {string(plan.QDQ), string(plan.QOperator), string(plan.FakeQuant)},
		"preprocess": choices["preset"], "resize": choices["resize"], "resize-filter": choices["filter"],
		"channels": choices["channels"], "layout": choices["layout"],
	} {
		// This fails only for a flag that the command lacks.
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(names, cobra.ShellCompDirectiveDefault))
	}
}
