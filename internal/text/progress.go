package text

// Progress opens a display for a task of total steps. It may be nil.
type Progress func(label string, total int) (step, done func())

// Start opens the display, or does nothing if there is none.
func (p Progress) Start(label string, total int) (step, done func()) {
	if p == nil {
		return func() {}, func() {}
	}
	return p(label, total)
}
