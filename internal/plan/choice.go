package plan

// Choice is an account of how layers were chosen. The layers themselves say what came of it.
type Choice struct {
	Aim float64 `json:"aim_sqnr_db"`
	// SQNR is that of the judged outputs on samples that the choice was not fitted to, unless there were none.
	SQNR    float64 `json:"sqnr_db"`
	Samples int     `json:"samples"`
	Lifts   []Lift  `json:"lifts"`
}

// Lift is one of the user's nodes that does not run as the recipe alone would have it.
type Lift struct {
	Name string `json:"name"`
	Op   string `json:"op"`
	// To is "16 bits", "8-bit weights", "dynamic", "weight-only", "storage" or "float".
	To string `json:"to"`
	// Cost is the node's share of the model: the mean of its shares of the arithmetic and of the weights.
	Cost float64 `json:"cost"`
	// ForSpeed is set when the fastest choice has the same lift.
	ForSpeed bool `json:"for_speed"`
	// OutputShare is the part of the outputs' error, with nothing lifted, that comes from the node.
	OutputShare float64 `json:"output_share"`
}
