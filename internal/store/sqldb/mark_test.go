package sqldb

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestFailedSyncIsNotForgottenUntilTheLossIsAccepted(t *testing.T) {
	o := Options{Path: filepath.Join(t.TempDir(), "db"), Log: slog.New(slog.DiscardHandler)}
	open := func() *DB {
		db, err := Open(t.Context(), o)
		if err != nil {
			t.Fatal(err)
		}
		return db
	}
	write := func(db *DB) error { return db.Write(t.Context(), Synced, func(*Tx) error { return nil }) }
	db := open()
	db.backend.(*sqlite).fsync = func(*os.File) error { return syscall.EIO }
	first := write(db)
	db.backend.(*sqlite).fsync = (*os.File).Sync
	if second := write(db); !errors.Is(first, ErrDamaged) || !errors.Is(second, ErrDamaged) || !db.Damaged() {
		t.Fatalf("the writes gave %v and %v", first, second)
	}
	_ = db.Close(t.Context())
	db = open()
	defer db.Close(t.Context())
	if !db.Damaged() {
		t.Fatal("a restart forgot the failure")
	}
	if err := errors.Join(db.AcceptLoss(t.Context()), write(db)); err != nil || db.Damaged() {
		t.Fatalf("after the loss was accepted: %v", err)
	}
}
