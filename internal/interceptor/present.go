package interceptor

import (
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

// present redacts secrets, words the text for the model and bounds the output, in that order, so
// that no cut leaves half a secret.
func (o *outcome) present(now time.Time) {
	r := o.identify(o.result)
	r.Attempts, r.Duration = max(r.Attempts, 1), now.Sub(o.run.start)
	if o.earlier != "" {
		return // It was presented when it was recorded.
	}
	if o.Edit != nil {
		r.Text = approval.EditNote(o.Masker, o.Arguments, r.Output, len(o.dispatches) > 0)
	}
	presenter := output.Presenter{Settings: o.decider.settings.Output, Secrets: o.Masker, Clean: o.clean, CanRead: o.Session.Sees(tool.ReadOutput)}
	o.whole = presenter.Present(r)
	for _, d := range o.dispatches {
		presenter.CleanError(d.Error)
	}
}

// clean redacts a text that is about to be cut or given to the caller.
func (read *reading) clean(s string) string {
	if read.Arguments == nil && !read.opened {
		return secret.Text(read.guessing(), s).Value()
	}
	return secret.Text(read.Masker, s).Value()
}

// guessing is the masker for arguments that no tool has read, and so named the credentials of.
func (read *reading) guessing() *secret.Masker {
	if read.guessed == nil {
		read.guessed = read.Masker.Guessing(text.Head(read.RawArguments, tool.MaxArgumentBytes))
	}
	return read.guessed
}

// identify says in a result which call it belongs to.
func (read *reading) identify(r *tool.Result) *tool.Result {
	r.ExecutionID, r.Parent, r.CallID = read.ExecutionID, read.Parent, tool.CallID(text.Valid(string(read.ID)))
	r.Requested, r.Repairs = text.Clip(read.clean(read.Name), output.MaxName), output.Repairs(read.repairs, read.clean)
	if read.Spec != nil {
		r.Tool = read.Spec.Name
	}
	return r
}
