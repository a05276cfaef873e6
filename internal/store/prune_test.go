package store

import (
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEveryTableThatGrowsIsPruned(t *testing.T) {
	t.Parallel()
	s, err := Open(t.Context(), Options{Settings: Defaults(), Path: filepath.Join(t.TempDir(), "db"), Now: time.Now, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	bounded := []string{"meta", "changes", "leases", "syncs", "sync_counts", "askers"} // An asker goes when its escalation ends.
	var table string
	err = s.db.Reader(t.Context()).Each(`SELECT name FROM sqlite_schema WHERE type = 'table'`, nil, []any{&table}, func() error {
		prunes := func(statement string) bool { return strings.HasPrefix(statement, "DELETE FROM "+table+" ") }
		if !slices.Contains(bounded, table) && !slices.ContainsFunc(expiries, prunes) {
			t.Errorf("nothing prunes the table %s; add a statement to its ledger's Expiries", table)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
