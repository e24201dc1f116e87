package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/backend"
	"qtool/internal/inspect"
	"qtool/internal/ir"
	"qtool/internal/text"
)

// warnOfTraps says what inspect would find wrong with a quantized model, once for each kind.
func warnOfTraps(cmd *cobra.Command, m *ir.Model, b *backend.Backend) error {
	target, err := inspect.Judge(m, b)
	if err != nil {
		return fmt.Errorf("the model was written, but looking for the target's traps failed: %w", err)
	}
	var firsts []inspect.Trap
	names := map[backend.Trap][]string{}
	for _, t := range target.Traps {
		if names[t.Kind] == nil {
			firsts = append(firsts, t)
		}
		names[t.Kind] = append(names[t.Kind], t.Name)
	}
	for _, t := range firsts {
		warnf(cmd, "expect %s on %s: %s (%s)", t.Effect, b.Name, t.Message, text.Some(names[t.Kind], 3))
	}
	if refusals := target.Refusals(); len(refusals) > 0 {
		warnf(cmd, "the model will not load in %s: %s", b.Name, text.Some(refusals, 3))
	}
	return nil
}
