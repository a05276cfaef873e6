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
	t.Parallel()
	r := start(t, "", answer)
	const failed, unknown = tool.Failed, tool.OutcomeUnknown
	for i, c := range []struct {
		status   int
		fields   string
		requests int
		want     tool.Status
		code     string
	}{
		{429, "", 3, failed, "retry_exhausted"},
		{400, "", 1, failed, "unexpected_status"},
		{408, "", 1, unknown, "unexpected_status"},
		{503, `"method":"PATCH"`, 1, unknown, "server_error"},
		{500, "", 1, unknown, "server_error"},
		{524, "", 1, unknown, "server_error"},
		{502, `"method":"PATCH"`, 1, unknown, "server_error"},
		{500, `"method":"GET"`, 3, failed, "retry_exhausted"},
		{504, `"method":"PUT"`, 3, unknown, "retry_exhausted"},
		{501, `"method":"GET"`, 1, failed, "server_error"},
		{500, `"retry":{"max_attempts":10,"retry_on_status":[500]}`, 1, unknown, "server_error"},
		{500, `"method":"GET","retry":{"max_attempts":5.0,"jitter":true}`, 5, failed, "retry_exhausted"},
		{409, `"retry":{"retry_on_status":[409]}`, 3, failed, "retry_exhausted"},
		{429, `"retry":{"retry_on_status":[]}`, 1, failed, "rate_limited"},
		{429, `"retry":{"enabled":false,"max_attempts":5}`, 1, failed, "rate_limited"},
	} {
		result, out := r.call(c.want, c.code, fmt.Sprintf("/%d?status=%d", i, c.status), c.fields)
		st.Equal(t, fmt.Sprint("requests for ", c), len(r.take()), c.requests)
		st.Equal(t, "retry_count, status_code and may_have_acted", fmt.Sprint(out.RetryCount, out.StatusCode, result.GetError().GetMayHaveActed()), fmt.Sprint(c.requests-1, c.status, false))
	}
}

func TestLostPostHoldsOthersToItsHostAndPath(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	r.call(tool.OutcomeUnknown, "server_error", "/pay?status=502", "")
	r.call(tool.Refused, "earlier_outcome_unknown", "/pay?status=502", "")
	r.call(tool.Refused, "earlier_outcome_unknown", "/pay/?again=1", `"body":"reworded"`)
	r.call(tool.OK, "", "/other", "")
	r.call(tool.OK, "", "/pay", `"method":"GET"`)
	r.call(tool.OutcomeUnknown, "server_error", "/pay?status=502", "", st.In(&pb.Session{HoldRepeats: new(false)}))
	st.Equal(t, "requests", len(r.take()), 4)
}

func TestPostThatFailsItsValidationHasTakenEffect(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	const check = `"validation":{"expected_status":[201]}`
	result, _ := r.call(tool.Failed, "unexpected_status", "/pay", check)
	st.Want(t, result, tool.Failed, "did take effect")
	r.call(tool.Refused, "earlier_outcome_unknown", "/pay", "")
	again, _ := r.call(tool.Failed, "unexpected_status", "/pay", check)
	st.Equal(t, "replayed, and requests", fmt.Sprint(again.GetReplayed(), len(r.take())), "true 1")
}

func TestAttemptsShareOneIdempotencyKey(t *testing.T) {
	t.Parallel()
	var n atomic.Int32
	r := start(t, "", func(w http.ResponseWriter, _ *http.Request) {
		if n.Add(1)%2 == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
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
	t.Parallel()
	r := start(t, "", answer)
	date := url.QueryEscape(time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	for _, c := range []struct{ query, retry string }{
		{"", `"initial_delay":0.02,"backoff_factor":5`},
		{"Retry-After=0.1", ""},
	} {
		result, _ := r.call(tool.Failed, "retry_exhausted", "/?status=429&"+c.query, `"retry":{`+c.retry+`}`)
		if waits := r.waits(result); len(waits) != 2 || waits[1] < 100*time.Millisecond {
			t.Errorf("%v: waited %v", c, waits)
		}
	}
	for _, wait := range []string{"30", date} {
		result, _ := r.call(tool.Failed, "rate_limited", "/?status=429&Retry-After="+wait, `"retry":{"max_delay":1}`)
		st.Equal(t, "attempts, and a retry_after", fmt.Sprint(result.GetAttempts(), result.GetError().GetRetryAfter().AsDuration() >= 30*time.Second), "1 true")
		st.Want(t, result, tool.Failed, "asks for a wait")
		r.take()
		for i := range 6 {
			result, _ = r.call(tool.Refused, "rate_limited", "/?status=429&Retry-After="+wait, fmt.Sprintf(`"retry":{"max_delay":%d}`, i+2))
		}
		st.Equal(t, "requests of a new call, and a retry_after", fmt.Sprint(len(r.take()), result.GetError().GetRetryAfter().AsDuration() > 0), "0 true")
	}
}

func TestFailureToConnectIsRetriedAndOpensTheCircuit(t *testing.T) {
	t.Parallel()
	r := start(t, "breaker: {failures: 3, cooldown: 1h}", answer)
	result, out := r.call(tool.Failed, "connection_error", "http://api.example.com:81", "")
	st.Equal(t, "attempts and status", fmt.Sprint(result.GetAttempts(), out.StatusCode, result.GetError().GetRetryable()), "3 0 true")
	r.call(tool.Refused, "circuit_open", "http://api.example.com:81", "")
	r.call(tool.OK, "", "/", "")
}

func TestTimeoutNeverRepeatsAPost(t *testing.T) {
	for _, c := range []struct {
		fields   string
		status   tool.Status
		attempts int32
	}{
		{`"retry":{"max_attempts":2}`, tool.OutcomeUnknown, 1},
		{`"method":"PATCH"`, tool.OutcomeUnknown, 1},
		{`"retry":{"max_attempts":2,"retry_on_timeout":true}`, tool.OutcomeUnknown, 1},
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
	t.Parallel()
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
	t.Parallel()
	r := start(t, "", answer)
	result, _ := r.call(tool.Failed, "connection_error", "/?status=303&Location=http://api.example.com:81/", "")
	st.Want(t, result, tool.Failed, "did take effect")
	r.call(tool.Failed, "server_error", "/other?status=303&Location=/?status=503", "")
	st.Equal(t, "requests", len(r.take()), 3)
}

func TestEndlessRedirectStops(t *testing.T) {
	t.Parallel()
	r := start(t, "", func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "/", http.StatusTemporaryRedirect)
	})
	r.call(tool.Failed, "unexpected_status", "/", "")
	st.Equal(t, "requests", len(r.take()), 11)
}
