package text

import "context"

// Progress opens a display for a task of total steps. It may be nil.
type Progress func(label string, total int) (step, done func())

// Start opens the display, or does nothing if there is none.
func (p Progress) Start(label string, total int) (step, done func()) {
	if p == nil {
		return func() {}, func() {}
	}
	return p(label, total)
}

// task is the display that a context carries, with what is being done.
type task struct {
	progress Progress
	label    string
}

type taskKey struct{}

// WithProgress returns a context in which long loops show on p, wherever they are.
func WithProgress(ctx context.Context, p Progress) context.Context {
	return context.WithValue(ctx, taskKey{}, task{p, "running samples"})
}

// Doing returns a context in which those loops have a label.
func Doing(ctx context.Context, label string) context.Context {
	t, _ := ctx.Value(taskKey{}).(task)
	return context.WithValue(ctx, taskKey{}, task{t.progress, label})
}

// StartLoop opens the context's display, or does nothing if there is none.
func StartLoop(ctx context.Context, total int) (step, done func()) {
	t, _ := ctx.Value(taskKey{}).(task)
	return t.progress.Start(t.label, total)
}
