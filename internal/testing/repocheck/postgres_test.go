package repocheck

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// movedToPostgres puts the rows of a release's SQLite store into a PostgreSQL with that release's
// schema, removes the file, and returns the database's URL. Both back ends store the same rows.
func movedToPostgres(t *testing.T, state string) string {
	url := st.Database(t)
	to, err := pgx.Connect(t.Context(), url)
	st.Must(t, err)
	defer to.Close(t.Context())
	from, err := sql.Open("sqlite", filepath.Join(state, "sidecar.db"))
	st.Must(t, err)

	var version int
	st.Must(t, from.QueryRowContext(t.Context(), "SELECT version FROM meta").Scan(&version))
	st.Must(t, st.SQL(url, postgresSchema(t, version)))
	for _, table := range rowsOf(t, from, "SELECT name FROM sqlite_schema WHERE type = 'table'") {
		copyTable(t, from, to, fmt.Sprint(table[0]))
	}

	st.Must(t, from.Close())
	st.Must(t, os.Remove(filepath.Join(state, "sidecar.db")))
	return url
}

// postgresSchema gives the statements that make an empty store of an earlier version.
func postgresSchema(t *testing.T, version int) string {
	migrations, err := filepath.Glob("../../store/sqldb/migrations/*.sql")
	st.Must(t, err)
	steps := []string{"CREATE TABLE meta (version INTEGER NOT NULL, digest_key {bytes} NOT NULL);"}
	for _, path := range migrations[:version] {
		step, err := os.ReadFile(path)
		st.Must(t, err)
		steps = append(steps, string(step))
	}
	return sqldb.PostgresDialect.Replace(strings.Join(steps, "\n"))
}

func copyTable(t *testing.T, from *sql.DB, to *pgx.Conn, table string) {
	var columns []string
	for _, row := range rowsOf(t, from, "SELECT name FROM pragma_table_info('"+table+"')") {
		columns = append(columns, fmt.Sprint(row[0]))
	}
	_, err := to.Exec(t.Context(), "TRUNCATE "+table)
	st.Must(t, err)
	_, err = to.CopyFrom(t.Context(), pgx.Identifier{table}, columns, pgx.CopyFromRows(rowsOf(t, from, "SELECT * FROM "+table)))
	st.Must(t, err)
	if columns[0] == "seq" {
		_, err = to.Exec(t.Context(), "SELECT setval(pg_get_serial_sequence($1, 'seq'), MAX(seq)) FROM "+table, table)
		st.Must(t, err)
	}
}

func rowsOf(t *testing.T, db *sql.DB, query string) (all [][]any) {
	rows, err := db.QueryContext(t.Context(), query)
	st.Must(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	st.Must(t, err)
	for rows.Next() {
		row, targets := make([]any, len(columns)), make([]any, len(columns))
		for i := range row {
			targets[i] = &row[i]
		}
		st.Must(t, rows.Scan(targets...))
		for i, value := range row {
			if data, ok := value.([]byte); ok && data == nil {
				row[i] = []byte{} // The driver reads an empty blob as nil, which would be NULL.
			}
		}
		all = append(all, row)
	}
	st.Must(t, rows.Err())
	return all
}
