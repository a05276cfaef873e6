package store_test

import (
	"database/sql"
	"log/slog"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func TestNewerSchemaIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	s.Stop()
	db, err := sql.Open("sqlite", s.Dir.Path("sidecar.db"))
	st.Must(t, err)
	defer db.Close()
	var mode string
	st.Must(t, db.QueryRowContext(t.Context(), `PRAGMA journal_mode`).Scan(&mode))
	st.Equal(t, "journal mode", mode, "wal")
	_, err = db.ExecContext(t.Context(), `UPDATE meta SET version = 99`)
	st.Must(t, err)
	for range 2 {
		_, err = daemon.Start(t.Context(), daemon.Options{Workspace: s.Workspace, StateDir: string(s.Dir), Log: slog.New(slog.DiscardHandler)})
		if err == nil || !strings.Contains(err.Error(), "version 99, from a newer sidecar") {
			t.Fatalf("the error is %v", err)
		}
	}
}
