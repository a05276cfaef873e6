package journal

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Filter picks calls. A zero field matches all.
type Filter struct {
	tool.Subject
	Tool   string
	Parent tool.ExecutionID
	Status tool.Status
	// Since is included, and Until is not.
	Since, Until time.Time
	// Query is text that the call Mentions, also in an output that was cut.
	Query  string
	Labels map[string]string
	// Unresolved picks the calls that wait to be settled.
	Unresolved bool
	// Keep, if set, has the last word on each record. It may read the store.
	Keep        func(*pb.Call) bool
	NewestFirst bool
	// After is the position of the last call already seen. Through, if set, is the highest that is read.
	After, Through int64
}

// The bounds on one step of a search.
const (
	stepPositions = 4096
	stepRows      = 256
	stepBytes     = 4 << 20
)

// watermarkPatience is how long Watermark waits for the transactions of others.
const watermarkPatience = 250 * time.Millisecond

// Watermark gives a position up to which no call can still appear. On PostgreSQL one can commit after a later one. Unless
// a transaction has stalled, the position is current: no call that has been answered lies beyond it.
func (j *Journal) Watermark(ctx context.Context) (position int64, current bool, err error) {
	if position, err = j.lastPosition(ctx); err != nil {
		return 0, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, watermarkPatience)
	defer cancel()
	if j.db.AwaitWriters(ctx, "calls") != nil {
		return j.watermark.Load(), false, nil // The last one still holds.
	}
	j.watermark.Store(position)
	return position, true, nil
}

// Position gives the place of a call in the journal.
func (j *Journal) Position(ctx context.Context, id tool.ExecutionID) (position int64, err error) {
	err = j.db.Reader(ctx).One(`SELECT seq FROM calls WHERE id = ?`, []any{id}, &position)
	return position, err
}

// Calls gives yield each matching call and its position, until yield returns false or limit is reached. It reads in short
// steps, between which it heeds ctx. yield may read the store.
func (j *Journal) Calls(ctx context.Context, f Filter, limit int, yield func(position int64, call *pb.Call) bool) error {
	j.db.Flush()
	var low, high int64 // The positions above low and up to high are left.
	err := j.db.Reader(ctx).One(`SELECT COALESCE((SELECT MIN(seq) FROM calls), 1) - 1, COALESCE((SELECT MAX(seq) FROM calls), 0)`, nil, &low, &high)
	high = min(high, cmp.Or(f.Through, high))
	if f.NewestFirst && f.After > 0 {
		high = min(high, f.After-1)
	} else {
		low = max(low, f.After)
	}
	span, query := int64(stepPositions), strings.ToLower(f.Query)
	if f.Subject != (tool.Subject{}) || f.Parent != "" || f.Unresolved {
		span = high - low // An index leads to these.
	}
	for err == nil && low < high {
		from, to := low, min(high, low+span)
		if f.NewestFirst {
			from, to = max(low, high-span), high
		}
		var (
			rows []listed
			full bool
		)
		rows, full, err = j.step(ctx, f, from, to)
		for _, row := range rows {
			call := &pb.Call{}
			if err := proto.Unmarshal(row.record, call); err != nil {
				return err
			}
			if !hasLabels(call, f.Labels) || !j.mentions(ctx, call, query) || f.Keep != nil && !f.Keep(call) {
				continue
			}
			if limit--; !yield(row.position, call) || limit == 0 {
				return nil
			}
		}
		if full {
			to = rows[len(rows)-1].position
			from = to - 1
		}
		if f.NewestFirst {
			high = from
		} else {
			low = to
		}
	}
	return err
}

type listed struct {
	position int64
	record   []byte
}

// step reads the rows above from and up to to that fit the filter's columns. full says that it has stopped early.
func (j *Journal) step(ctx context.Context, f Filter, from, to int64) (rows []listed, full bool, err error) {
	select {
	case j.searching <- struct{}{}:
		defer func() { <-j.searching }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return nil, false, context.Cause(ctx)
	}
	query, args := `SELECT seq, record FROM calls WHERE seq > ? AND seq <= ?`, []any{from, to}
	where := func(set bool, condition string, values ...any) {
		if set {
			query, args = query+" AND "+condition, append(args, values...)
		}
	}
	where(f.Unresolved, `id IN (`+claims.Unresolved+`)`)
	where(f.Session != "", "session = ?", f.Session)
	where(f.Principal != "", "principal = ? AND principal <> ''", f.Principal)
	where(f.Tool != "", "tool = ?", f.Tool)
	where(f.Parent != "", "parent = ? AND parent <> ''", f.Parent)
	where(f.Status != tool.Open, "status = ?", f.Status)
	where(!f.Since.IsZero(), "created >= ?", f.Since)
	where(!f.Until.IsZero(), "created < ?", f.Until)
	if query += " ORDER BY seq"; f.NewestFirst {
		query += " DESC"
	}
	var (
		row   listed
		total int
	)
	err = j.db.Reader(ctx).Each(query+" LIMIT ?", append(args, stepRows), []any{&row.position, &row.record}, func() error {
		rows, total = append(rows, row), total+len(row.record)
		if full = len(rows) == stepRows || total > stepBytes; full {
			return sqldb.ErrEnough
		}
		return nil
	})
	return rows, full, err
}

func hasLabels(call *pb.Call, labels map[string]string) bool {
	for name, want := range labels {
		if value, has := call.GetLabels()[name]; !has || value != want {
			return false
		}
	}
	return true
}

func (j *Journal) mentions(ctx context.Context, call *pb.Call, query string) bool {
	if found := Mentions(call, query); found || !call.GetResult().GetTruncated() {
		return found
	}
	whole, _ := j.Output(ctx, call.GetSessionId(), tool.IDOf(call)) // It may have been dropped.
	return holds(whole, query)
}

// Mentions reports whether a text, in lower case, stands in a call's name, arguments or result, in any case.
func Mentions(call *pb.Call, query string) bool {
	r := call.GetResult()
	return query == "" || slices.ContainsFunc([]string{
		call.GetArguments(), call.GetRawArguments(), r.GetText(), r.GetOutputJson(), r.GetTool(), r.GetRequestedTool(), call.GetResolution().GetText(),
	}, func(s string) bool { return holds(s, query) })
}

// holds also looks into the strings of a JSON text, where the query may stand escaped.
func holds(s, query string) bool {
	if found := strings.Contains(strings.ToLower(s), query); found || !strings.Contains(s, `\`) {
		return found
	}
	for dec := jsontext.NewDecoder(strings.NewReader(s)); ; {
		token, err := dec.ReadToken()
		if err != nil || token.Kind() == '"' && strings.Contains(strings.ToLower(token.String()), query) {
			return err == nil
		}
	}
}
