package sqldb

// An Evictable is a part of a ledger that can be dropped early, oldest first, to keep the database within its size.
type Evictable interface {
	// Oldest returns the time, in Unix microseconds, of what Evict would drop next, or ErrNotFound.
	Oldest(*Tx) (int64, error)
	// Evict drops that, and perhaps a little more from before the time.
	Evict(tx *Tx, before int64) error
}
