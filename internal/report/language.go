package report

import (
	"fmt"

	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

// Language says in one sentence how a language model's predictions changed.
func Language(l *metrics.Language) string {
	if l.Generated != nil {
		return fmt.Sprintf("On %s: KL divergence %.3g, next-token agreement %s; %s",
			text.Count(l.Tokens, "generated token"), l.Divergence, share(l.Agreement), l.Generated)
	}
	return fmt.Sprintf("On %s: perplexity %.2f -> %.2f, KL divergence %.3g, next-token agreement %s",
		text.Count(l.Tokens, "token"), l.ReferencePerplexity, l.CandidatePerplexity, l.Divergence, share(l.Agreement))
}
