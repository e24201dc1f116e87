package backend

// Runtime holds the facts about a target that only inspection needs.
type Runtime struct{}
