// Package crashtest holds the crash harness. It kills the real binary under keyed traffic, and checks
// the journal against a ledger that the tool keeps. `make crash` runs it at length.
package crashtest
