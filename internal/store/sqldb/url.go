package sqldb

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/toolsidecar/toolsidecar/internal/parse/variable"
)

// URL is a PostgreSQL connection URL, in which ${VAR} stands for a variable of the environment.
type URL struct {
	raw string
}

// UnmarshalText checks the URL. No error repeats it, since it may hold a password.
func (u *URL) UnmarshalText(text []byte) (err error) {
	u.raw, err = variable.Expand(string(text), variable.FromEnvironment)
	if err == nil && u.raw != "" {
		_, err = u.config()
	}
	return err
}

// IsZero reports whether there is no URL, which means SQLite.
func (u URL) IsZero() bool { return u.raw == "" }

// Password is the password that the URL leads to, so that it can be redacted.
func (u URL) Password() string {
	if config, err := u.config(); err == nil {
		return config.Password
	}
	return ""
}

func (u URL) config() (*pgx.ConnConfig, error) {
	if !strings.HasPrefix(u.raw, "postgres://") && !strings.HasPrefix(u.raw, "postgresql://") {
		return nil, errors.New("want a URL that starts with postgres://; leave it out for SQLite")
	}
	config, err := pgx.ParseConfig(u.raw)
	if err != nil {
		return nil, errors.New("the PostgreSQL URL cannot be used; check its options and the files that they name, and percent-encode special characters in the password")
	}
	return config, nil
}
