package journal

import "github.com/toolsidecar/toolsidecar/internal/tool"

// Down is the refusal of a call that the journal cannot take.
func Down(err error) *tool.Error {
	return tool.Errorf(tool.Unavailable, tool.CodeJournalUnavailable,
		"The tool did not run, because the sidecar cannot write its journal (%v). Try again later.", err).TryLater(0)
}

// Damaged is the refusal of a write that a journal with lost records cannot vouch for.
func Damaged() *tool.Error {
	return tool.Errorf(tool.Unavailable, tool.CodeJournalDamaged,
		"The tool did not run, because the sidecar's journal has lost records and cannot tell whether this call has run before. "+
			"The operator must check what was done, and then run `sidecar accept-loss`.").TryLater(0)
}

// Pending is the result of a call that has started under its key, and whose result cannot be had now.
func Pending(err error) *tool.Result {
	return &tool.Result{Status: tool.OutcomeUnknown, Error: tool.Errorf(tool.Unavailable, tool.CodeResultPending,
		"an earlier call with the same idempotency key has started, and its result cannot be had now (%v).", err).TryLater(0)}
}
