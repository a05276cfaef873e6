package remote_test

import (
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestStatusesAreRetriedByTheRules(t *testing.T) {
	r := start(t, "", answer)
	for _, c := range []struct {
		status   int
		fields   string
		requests int
		code     string
	}{
		{429, "", 3, "retry_exhausted"},
		{503, `"method":"PATCH"`, 3, "retry_exhausted"},
		{500, "", 1, "server_error"},
		{502, `"method":"PATCH"`, 1, "server_error"},
		{500, `"method":"GET"`, 3, "retry_exhausted"},
		{504, `"method":"PUT"`, 3, "retry_exhausted"},
		{501, `"method":"GET"`, 1, "server_error"},
		{500, `"retry":{}`, 3, "retry_exhausted"},
		{500, `"retry":{"max_attempts":5.0,"jitter":true}`, 5, "retry_exhausted"},
		{409, `"retry":{"retry_on_status":[409]}`, 3, "retry_exhausted"},
		{503, `"retry":{"retry_on_status":[]}`, 1, "server_error"},
		{503, `"retry":{"enabled":false,"max_attempts":5}`, 1, "server_error"},
	} {
		_, out := r.call(tool.Failed, c.code, fmt.Sprint("/?status=", c.status), c.fields)
		st.Equal(t, fmt.Sprint("requests for ", c), len(r.take()), c.requests)
		st.Equal(t, "retry_count", out.RetryCount, c.requests-1)
	}
}

func TestWriteThatAGatewayGaveUpOnIsHeld(t *testing.T) {
	r := start(t, "", answer)
	for i, c := range []struct {
		status int
		fields string
		want   tool.Status
	}{
		{502, "", tool.OutcomeUnknown},
		{504, `"method":"PATCH"`, tool.OutcomeUnknown},
		{500, "", tool.Failed},
		{504, `"method":"GET","retry":{"enabled":false}`, tool.Failed},
		{504, `"method":"PUT","retry":{"enabled":false}`, tool.Failed},
	} {
		url, session := fmt.Sprint("/?status=", c.status), st.In(&pb.Session{Id: fmt.Sprint("s", i), HoldRepeats: true})
		_, out := r.call(c.want, "server_error", url, c.fields, session)
		st.Equal(t, "status_code", out.StatusCode, c.status)
		if c.want == tool.OutcomeUnknown {
			r.call(tool.Refused, "earlier_outcome_unknown", url, c.fields, session)
		}
		st.Equal(t, fmt.Sprint("requests for ", c), len(r.take()), 1)
	}
}

func TestAttemptsShareOneIdempotencyKey(t *testing.T) {
	var n atomic.Int32
	r := start(t, "", func(w http.ResponseWriter, _ *http.Request) {
		if n.Add(1)%2 == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	keys := map[string]bool{"": true}
	for _, options := range [][]st.CallOption{nil, nil, {st.Key("k")}, {st.Key("k"), st.In(&pb.Session{Id: "other"})}} {
		r.call(tool.OK, "", "/", `"body":"b"`, options...)
		seen := r.take()
		key := seen[0].Header.Get("Idempotency-Key")
		st.Equal(t, "the second attempt", seen[1].Header.Get("Idempotency-Key")+seen[1].body, key+"b")
		st.Equal(t, "the key is empty or another call's", keys[key], false)
		keys[key] = true
	}
	r.call(tool.OK, "", "/", `"headers":{"idempotency-key":"mine"}`)
	st.Equal(t, "the call's own key", fmt.Sprint(r.take()[1].Header["Idempotency-Key"]), "[mine]")
}

// waits gives the time between one dispatch and the next. A busy machine can only lengthen them.
func (r *rig) waits(result *pb.ToolResult) (waits []time.Duration) {
	dispatches := r.Record(result).GetDispatches()
	for i := range dispatches[1:] {
		waits = append(waits, dispatches[i+1].GetStartTime().AsTime().Sub(dispatches[i].GetStartTime().AsTime()))
	}
	return waits
}

func TestDelaysGrowAndHonourRetryAfter(t *testing.T) {
	r := start(t, "", answer)
	date := url.QueryEscape(time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	for _, c := range []struct{ query, retry string }{
		{"", `"initial_delay":0.02,"backoff_factor":5`},
		{"Retry-After=0.1", ""},
		{"Retry-After=3600", `"max_delay":0.1`},
		{"Retry-After=" + date, `"max_delay":0.1`},
	} {
		result, _ := r.call(tool.Failed, "retry_exhausted", "/?status=429&"+c.query, `"retry":{`+c.retry+`}`)
		if waits := r.waits(result); len(waits) != 2 || waits[1] < 100*time.Millisecond {
			t.Errorf("%v: waited %v", c, waits)
		}
	}
}

func TestFailureToConnectIsRetriedAndOpensTheCircuit(t *testing.T) {
	r := start(t, "breaker: {failures: 3, cooldown: 1h}", answer)
	result, out := r.call(tool.Failed, "connection_error", "http://api.example.com:81", "")
	st.Equal(t, "attempts and status", fmt.Sprint(result.GetAttempts(), out.StatusCode, result.GetError().GetRetryable()), "3 0 true")
	r.call(tool.Refused, "circuit_open", "http://api.example.com:81", "")
	r.call(tool.OK, "", "/", "")
}

func TestTimeoutRepeatsAWriteOnlyWhenAsked(t *testing.T) {
	for _, c := range []struct {
		fields   string
		status   tool.Status
		attempts int32
	}{
		{`"retry":{"max_attempts":2}`, tool.OutcomeUnknown, 1},
		{`"method":"PATCH"`, tool.OutcomeUnknown, 1},
		{`"retry":{"max_attempts":2,"retry_on_timeout":true}`, tool.OutcomeUnknown, 2},
		{`"method":"GET","retry":{"max_attempts":2}`, tool.Failed, 2},
		{`"method":"GET","retry":{"retry_on_timeout":false}`, tool.Failed, 1},
	} {
		t.Run(c.fields, func(t *testing.T) {
			t.Parallel()
			r := start(t, "", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
			result, out := r.call(c.status, "timeout", "/", `"timeout":1,`+c.fields)
			st.Equal(t, "attempts", result.GetAttempts(), c.attempts)
			st.Equal(t, "status_code", out.StatusCode, 0)
		})
	}
}

func TestPostThatBreaksAPooledConnectionIsNotSentAgain(t *testing.T) {
	r := start(t, "", func(_ http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/break" {
			panic(http.ErrAbortHandler)
		}
	})
	r.call(tool.OK, "", "/", "")
	r.call(tool.OutcomeUnknown, "connection_error", "/break", `"body":"pay"`)
	st.Equal(t, "requests", len(r.take()), 2)
}

func TestPostIsNotRepeatedForAFailureAfterItsRedirect(t *testing.T) {
	r := start(t, "", answer)
	result, _ := r.call(tool.Failed, "connection_error", "/?status=303&Location=http://api.example.com:81/", "")
	st.Want(t, result, tool.Failed, "may have taken effect")
	r.call(tool.Failed, "server_error", "/?status=303&Location=/?status=503", "")
	st.Equal(t, "requests", len(r.take()), 3)
}

func TestEndlessRedirectStops(t *testing.T) {
	r := start(t, "", func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "/", http.StatusTemporaryRedirect)
	})
	r.call(tool.Failed, "unexpected_status", "/", "")
	st.Equal(t, "requests", len(r.take()), 11)
}
