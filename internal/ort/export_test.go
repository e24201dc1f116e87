package ort

import "time"

// SetTimeout lets a test be impatient with a run without being so with the start of the process.
func (s *Session) SetTimeout(d time.Duration) { s.process.timeout = d }
