package sqldb

// A Shelf is a part of a ledger that can be dropped early, oldest first, to keep the database within its size.
type Shelf interface {
	// Oldest returns the time, in Unix microseconds, of what Evict would drop next, or ErrNotFound.
	Oldest(Conn) (int64, error)
	// Evict drops that, and perhaps a little more from before the time.
	Evict(c Conn, before int64) error
}
