package store_test

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// BenchmarkOverview compares the overviews of a journal that just fills their window with those of one fifty times the size.
func BenchmarkOverview(b *testing.B) {
	for _, driver := range []string{"sqlite", "pgx"} {
		b.Run(driver, func(b *testing.B) {
			var (
				s      *st.Sidecar
				source string
			)
			if driver == "pgx" {
				source = st.NewSchema(b, st.StartPostgres(b).URL)
				s = st.Start(b, st.OnPostgres(source))
			} else {
				s = st.Start(b)
				source = s.Dir.Path("sidecar.db") + "?_pragma=busy_timeout(60000)"
			}
			db, err := sql.Open(driver, source)
			st.Must(b, err)
			defer db.Close()
			have := 0
			for _, size := range []int{journal.RecentCalls, 50 * journal.RecentCalls} {
				_, err := db.ExecContext(b.Context(), fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n WHERE i < %d)
					INSERT INTO calls (id, session, parent, tool, status, created, owner, may_write, key, position, record)
					SELECT 'c' || i, 's' || (i / 500), '', 't' || (i %% 30), 1, %d, '', 0, '', '', '' FROM n`, have+1, size, s.Now().UnixMicro()))
				st.Must(b, err)
				have = size
				b.Run(fmt.Sprint(size), func(b *testing.B) {
					for b.Loop() {
						sessions, err := s.Store.Journal.RecentSessions(b.Context(), 200)
						st.Must(b, err)
						st.Equal(b, "sessions", len(sessions), journal.RecentCalls/500+1)
						_, err = s.Store.Journal.RecentTools(b.Context(), 200)
						st.Must(b, err)
						_, err = s.Store.Journal.InventedNames(b.Context(), 20)
						st.Must(b, err)
					}
				})
			}
		})
	}
}
