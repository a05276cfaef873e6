package sqldb

import (
	"database/sql"
	"reflect"
	"strings"
	"time"
)

// Every value is converted on its way to and from a column, so that no caller has to remember how:
//
//   - Text of any type has its zero bytes escaped, which a TEXT column of PostgreSQL cannot hold.
//   - A bool is 0 or 1.
//   - A time.Time is in Unix microseconds, and 0 if it is zero.
var (
	nulEscaper   = strings.NewReplacer("\x00", "\x010", "\x01", "\x011")
	nulUnescaper = strings.NewReplacer("\x010", "\x00", "\x011", "\x01")
)

func encode(args []any) []any {
	encoded := make([]any, len(args))
	for i, arg := range args {
		encoded[i] = encodeOne(arg)
	}
	return encoded
}

func encodeOne(arg any) any {
	switch arg := arg.(type) {
	case time.Time:
		if arg.IsZero() {
			return int64(0)
		}
		return arg.UnixMicro()
	case bool:
		if arg {
			return int64(1)
		}
		return int64(0)
	}
	switch v := reflect.ValueOf(arg); {
	case v.Kind() == reflect.String:
		return nulEscaper.Replace(v.String())
	case v.CanInt():
		return v.Int()
	}
	return arg
}

type timeColumn struct{ *time.Time }

func (t timeColumn) Scan(column any) error {
	var micros sql.NullInt64
	err := micros.Scan(column)
	*t.Time = time.Time{}
	if micros.Int64 != 0 {
		*t.Time = time.UnixMicro(micros.Int64)
	}
	return err
}

func scan(rows *sql.Rows, dest []any) error {
	targets := make([]any, len(dest))
	for i, d := range dest {
		targets[i] = d
		if t, ok := d.(*time.Time); ok {
			targets[i] = timeColumn{t}
		}
	}
	if err := rows.Scan(targets...); err != nil {
		return err
	}
	for _, d := range dest {
		if v := reflect.ValueOf(d).Elem(); v.Kind() == reflect.String && strings.Contains(v.String(), "\x01") {
			v.SetString(nulUnescaper.Replace(v.String()))
		}
	}
	return nil
}
