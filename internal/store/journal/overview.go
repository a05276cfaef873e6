package journal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// RecentCalls is how many of the latest calls the overviews count, so that their cost does not grow
// with the journal.
const RecentCalls = 20_000

// InventedNames decodes at most this many refusals, and none that is larger than this.
const (
	maxInventedCalls = 2000
	maxInventedBytes = 256 << 10
)

// recent is the condition for the latest calls. It has both bounds, since PostgreSQL expects a third
// of the table past a single one, and would read all of it.
const recent = `seq > ? AND seq <= ?`

func (j *Journal) lastPosition(ctx context.Context) (position int64, err error) {
	j.db.Flush()
	err = j.db.Reader(ctx).One(`SELECT COALESCE(MAX(seq), 0) FROM calls`, nil, &position)
	return position, err
}

// Tally counts the recent calls of one session or tool.
type Tally struct {
	Name string
	// Failed includes calls whose outcome is unknown, and commands that ended with a code other than 0.
	Calls, Failed, Refused int
	Last                   time.Time
}

// RecentSessions returns at most limit sessions, the last to have made a call first.
func (j *Journal) RecentSessions(ctx context.Context, limit int) ([]Tally, error) {
	return j.tally(ctx, "session", limit)
}

// RecentTools is RecentSessions for tools. Calls that found no tool count under the empty name.
func (j *Journal) RecentTools(ctx context.Context, limit int) ([]Tally, error) {
	return j.tally(ctx, "tool", limit)
}

func (j *Journal) tally(ctx context.Context, by string, limit int) (all []Tally, err error) {
	end, err := j.lastPosition(ctx)
	if err != nil {
		return nil, err
	}
	var t Tally
	// Grouping by an expression keeps the planner from walking the whole index of sessions.
	err = j.db.Reader(ctx).Each(`SELECT `+by+` || '', COUNT(*), COUNT(*) FILTER (WHERE status IN (?, ?) OR bad_exit = 1), COUNT(*) FILTER (WHERE status = ?), MAX(created)
		FROM calls WHERE `+recent+` GROUP BY 1 ORDER BY MAX(seq) DESC LIMIT ?`,
		[]any{int64(tool.Failed), int64(tool.OutcomeUnknown), int64(tool.Refused), end - RecentCalls, end, limit},
		[]any{&t.Name, &t.Calls, &t.Failed, &t.Refused, &t.Last}, func() error {
			all = append(all, t)
			return nil
		})
	return all, err
}

// Invented is a name that models called and that no tool has. A tool outside their scope is not invented.
type Invented struct {
	Name  string
	Calls int
	// Suggestions are those that the latest such call was given.
	Suggestions []string
}

// InventedNames returns at most limit names from the recent calls, the most frequent first.
func (j *Journal) InventedNames(ctx context.Context, limit int) ([]*Invented, error) {
	end, err := j.lastPosition(ctx)
	if err != nil {
		return nil, err
	}
	var record []byte
	names, looped := map[string]*Invented{}, map[string]int{}
	err = j.db.Reader(ctx).Each(`SELECT record FROM calls WHERE `+recent+` AND tool = '' AND status = ? AND LENGTH(record) <= ? ORDER BY seq DESC LIMIT ?`,
		[]any{end - RecentCalls, end, int64(tool.Refused), maxInventedBytes, maxInventedCalls}, []any{&record}, func() error {
			call := &pb.Call{}
			if err := proto.Unmarshal(record, call); err != nil {
				return err
			}
			switch name, e := call.GetResult().GetRequestedTool(), call.GetResult().GetError(); {
			case e.GetCode() == tool.CodeLoopDetected:
				looped[name]++
			case e.GetCategory() == tool.ToolNotFound && e.GetCode() != tool.CodeToolNotAvailable:
				names[name] = cmp.Or(names[name], &Invented{Name: name, Suggestions: e.GetSuggestions()})
				names[name].Calls++
			}
			return nil
		})
	for name, invented := range names {
		invented.Calls += looped[name]
	}
	all := slices.SortedFunc(maps.Values(names), func(a, b *Invented) int { return cmp.Or(b.Calls-a.Calls, cmp.Compare(a.Name, b.Name)) })
	return all[:min(len(all), limit)], err
}

// RecentShadowed returns at most limit of the recent calls that have shadow decisions, newest first.
func (j *Journal) RecentShadowed(ctx context.Context, limit int) (calls []*pb.Call, err error) {
	end, err := j.lastPosition(ctx)
	if err != nil {
		return nil, err
	}
	var record []byte
	err = j.db.Reader(ctx).Each(`SELECT record FROM calls WHERE `+recent+` AND shadowed = 1 AND LENGTH(record) <= ? ORDER BY seq DESC LIMIT ?`,
		[]any{end - RecentCalls, end, maxInventedBytes, limit}, []any{&record}, func() error {
			calls = append(calls, &pb.Call{})
			return proto.Unmarshal(record, calls[len(calls)-1])
		})
	return calls, err
}
