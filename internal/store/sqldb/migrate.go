package sqldb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// Each file takes the schema to its next version, in the order of their names. A released file is
// never edited. Times are Unix microseconds, and a record is a message of the contract in
// protobuf's binary form.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

// A Conversion rewrites rows, in the transaction of the migrations.
type Conversion func(*Tx, *Digester) error

// migrate brings the schema up to date in one transaction. dialect fills in the words in braces.
func migrate(ctx context.Context, tx *sql.Tx, dialect *strings.Replacer, convert func(version int) error) error {
	if _, err := tx.ExecContext(ctx, dialect.Replace(`CREATE TABLE IF NOT EXISTS meta (version INTEGER NOT NULL, digest_key {bytes} NOT NULL)`)); err != nil {
		return err
	}
	migrations, err := fs.Glob(migrationFiles, "migrations/*.sql")
	if err != nil {
		return err
	}
	var version int
	if err := tx.QueryRowContext(ctx, `SELECT COALESCE(MAX(version), 0) FROM meta`).Scan(&version); err != nil {
		return err
	}
	switch {
	case version > len(migrations):
		return fmt.Errorf("it has schema version %d, from a newer sidecar, and this one reads up to %d; upgrade the sidecar (the store was not changed)", version, len(migrations))
	case version == len(migrations):
		return tx.Commit()
	case version == 0:
		if _, err := tx.ExecContext(ctx, `INSERT INTO meta (version, digest_key) VALUES (0, $1)`, []byte(rand.Text())); err != nil {
			return err
		}
	}
	for i, name := range migrations[version:] {
		step, err := migrationFiles.ReadFile(name)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, dialect.Replace(string(step))); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := convert(version + i + 1); err != nil {
			return fmt.Errorf("after %s: %w", name, err)
		}
	}
	if _, err := tx.ExecContext(ctx, `UPDATE meta SET version = $1`, len(migrations)); err != nil {
		return err
	}
	return tx.Commit()
}

// converter runs the conversions on db, which is the transaction of the migrations.
func converter(ctx context.Context, db database, all map[int]Conversion) func(version int) error {
	return func(version int) error {
		if all[version] == nil {
			return nil
		}
		return runAtOnce(ctx, db, func(tx *Tx) error {
			var d Digester
			if err := tx.One(`SELECT digest_key FROM meta`, nil, &d.key); err != nil {
				return err
			}
			return all[version](tx, &d)
		})
	}
}
