package tool

// JournalDown is the refusal of a call that the journal cannot take.
func JournalDown(err error) *Error {
	return Errorf(Unavailable, CodeJournalUnavailable,
		"The tool did not run, because the sidecar cannot write its journal (%v). Try again later.", err).TryLater(0)
}

// JournalDamaged is the refusal of a write that a journal with lost records cannot vouch for.
func JournalDamaged() *Error {
	return Errorf(Unavailable, CodeJournalDamaged,
		"The tool did not run, because the sidecar's journal has lost records and cannot tell whether this call has run before. "+
			"The operator must check what was done, and then run `sidecar accept-loss`.").TryLater(0)
}

// ResultPending is the result of a call that has started under its key, and whose result cannot be had now.
func ResultPending(err error) *Result {
	return &Result{Status: OutcomeUnknown, Error: Errorf(Unavailable, CodeResultPending,
		"an earlier call with the same idempotency key has started, and its result cannot be had now (%v).", err).TryLater(0)}
}
