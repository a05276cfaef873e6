package console

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const (
	callsInSearch  = 100
	maxExportBytes = 128 << 20
	// maxCell is less than what Excel holds in a cell, in bytes.
	maxCell = 32_000
)

// filterOf reads a search from the address. It is newest first, unless it asks for what comes after a position.
func filterOf(r *request) (f journal.Filter, err error) {
	q := r.URL.Query()
	f = journal.Filter{
		Subject: tool.Subject{Session: q.Get("session"), Principal: q.Get("principal")}, Tool: q.Get("tool"), Query: q.Get("q"), NewestFirst: !q.Has("after"),
		Status: tool.Status(pb.CallStatus_value["CALL_STATUS_"+strings.ToUpper(q.Get("status"))]),
	}
	if f.After, err = strconv.ParseInt(cmp.Or(q.Get("after"), q.Get("before"), "0"), 10, 64); err != nil {
		return f, fmt.Errorf("%w: a position is a whole number", errBadRequest)
	}
	if f.Status == tool.Open && q.Get("status") != "" {
		return f, fmt.Errorf("%w: no such status", errBadRequest)
	}
	if name, value, ok := strings.Cut(q.Get("label"), "="); ok {
		f.Labels = map[string]string{name: value}
	} else if name != "" {
		return f, fmt.Errorf("%w: write a label as name=value", errBadRequest)
	}
	for name, to := range map[string]*time.Time{"since": &f.Since, "until": &f.Until} {
		if q.Get(name) != "" && to.UnmarshalText([]byte(q.Get(name))) != nil {
			return f, fmt.Errorf("%w: %s is no time", errBadRequest, name)
		}
	}
	return f, nil
}

func (c *Console) search(r *request) (any, error) {
	f, err := filterOf(r)
	if err != nil {
		return nil, err
	}
	var rows []object
	err = c.o.Store.Journal.Calls(r.Context(), f, callsInSearch+1, func(position int64, call *pb.Call) bool {
		row := c.summary(r, call)
		row["position"], rows = position, append(rows, row)
		return true
	})
	return object{"calls": rows[:min(len(rows), callsInSearch)], "more": len(rows) > callsInSearch}, err
}

// A download is a reply that is sent as it is.
type download []byte

// export gives all that a search finds, oldest first, or nothing.
func (c *Console) export(r *request) (any, error) {
	f, err := filterOf(r)
	if err != nil {
		return nil, err
	}
	f.NewestFirst, f.After = false, 0
	var out []byte
	line := func(call *pb.Call) {
		out, _ = protojson.MarshalOptions{UseProtoNames: true}.MarshalAppend(out, call) // It was decoded, and so is valid.
		out = append(out, '\n')
	}
	if r.URL.Query().Get("format") == "csv" {
		// Without the byte order mark Excel reads another encoding.
		out = []byte("\ufefftime,execution_id,session,principal,tool,status,arguments,result\r\n")
		line = func(call *pb.Call) {
			result := wire.FromCall(call)
			cells := []string{call.GetSessionId(), call.GetPrincipal(), cmp.Or(result.Tool, result.Requested), c.statusOf(call), call.GetArguments(), result.Text}
			out = fmt.Appendf(out, "%s,%s,%s\r\n", call.GetCreateTime().AsTime().Format(time.RFC3339), result.ExecutionID, strings.Join(wire.Each(cells, cell), ","))
		}
	}
	err = c.o.Store.Journal.Calls(r.Context(), f, math.MaxInt, func(_ int64, call *pb.Call) bool {
		line(call)
		return len(out) <= maxExportBytes
	})
	if len(out) > maxExportBytes {
		return nil, fmt.Errorf("%w: the export would be over %d MiB; narrow the search, or use sidecar history --json", errBadRequest, maxExportBytes>>20)
	}
	return download(out), err
}

// cell is a text as a spreadsheet leaves it: whatever could start a formula, a number or a date comes after an
// apostrophe. It is always quoted, since some programs also split at a semicolon.
func cell(s string) string {
	s = text.Clip(text.Visible(s), maxCell)
	if first, _ := utf8.DecodeRuneInString(s); s != "" && !unicode.IsLetter(first) && first != '{' && first != '[' {
		s = "'" + s
	}
	return `"` + strings.ReplaceAll(s, `"`, `""`) + `"`
}
