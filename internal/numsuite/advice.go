package numsuite

// Advice is a change of recipe, with what it was measured to gain.
type Advice struct {
	// Output is the worst output, which has an SQNR of Before now and is expected to reach After.
	Output string  `json:"output"`
	Before float64 `json:"sqnr_db"`
	After  float64 `json:"predicted_sqnr_db"`
	// Samples is the number of samples on which the change was tried.
	Samples int `json:"samples"`
	// Rules are entries for a recipe's list of rules, each one line of YAML.
	Rules []string `json:"rules"`
}
