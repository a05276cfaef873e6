package sqldb

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
)

// A loss of power cannot be staged through the socket, so this test holds the disk back instead.
func TestSyncedWriteWaitsForASyncThatBeganAfterItsCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := make(chan error)
		c := startCommitter(slog.New(slog.DiscardHandler), func(_ bool, op func(*Tx) error) error { return op(new(Tx)) }, func() error { return <-disk })
		defer c.stop()
		write := func(d Durability) chan error {
			done := make(chan error, 1)
			go func() { done <- c.submit(d, func(*Tx) error { return nil }) }()
			synctest.Wait()
			return done
		}
		first, second, unsynced := write(Synced), write(Synced), write(Committed)
		if len(first) != 0 || len(second) != 0 || len(unsynced) != 1 {
			t.Fatalf("during the first sync %d, %d and %d writes have returned, want 0, 0 and 1", len(first), len(second), len(unsynced))
		}
		disk <- nil
		synctest.Wait()
		if err := <-first; err != nil || len(second) != 0 {
			t.Fatalf("after the first sync its write gave %v, and %d later ones have returned", err, len(second))
		}
		disk <- errors.New("input/output error")
		if err := <-second; !errors.Is(err, ErrUnavailable) {
			t.Fatalf("a write whose sync failed gave %v", err)
		}
	})
}

func TestWriteThatPanicsFailsAlone(t *testing.T) {
	c := startCommitter(slog.New(slog.DiscardHandler), func(_ bool, op func(*Tx) error) error { return op(new(Tx)) }, nil)
	defer c.stop()
	if err := c.submit(Committed, func(*Tx) error { panic("a bug") }); !errors.Is(err, ErrUnavailable) {
		t.Errorf("the write gave %v", err)
	}
	if err := c.submit(Committed, func(*Tx) error { return nil }); err != nil {
		t.Errorf("the next write gave %v", err)
	}
}
