package webhook_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const key = "whsec_dGhlLXNpZ25pbmctc2VjcmV0"

type event struct {
	ID, Type, Time string
	Escalation     struct{ ID, State string }
	Call           struct{ Arguments string }
	body           string
}

// receiver gives the config of a webhook, and each event that is posted to it. answer gives the status.
func receiver(t *testing.T, answer func(*http.Request) int) (st.Option, chan event) {
	t.Setenv("HOOK_SECRET", key)
	events := make(chan event, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write(body)
		st.Equal(t, "the signature", r.Header.Get("X-Signature"), fmt.Sprintf("sha256=%x", mac.Sum(nil)))
		verifier, err := standardwebhooks.NewWebhook(key)
		st.Must(t, err)
		st.Equal(t, "what a receiver's library finds", verifier.Verify(body, r.Header), nil)
		e := event{body: string(body)}
		st.Equal(t, "the body's fault", json.Unmarshal(body, &e), nil)
		st.Equal(t, "the id in the header", r.Header.Get("Webhook-Id"), e.ID)
		events <- e
		w.WriteHeader(answer(r))
	}))
	t.Cleanup(server.Close)
	return st.Config(fmt.Sprintf("approval: {webhook: {url: %q, secret_env: HOOK_SECRET}}", server.URL)), events
}

func TestEventsAreSignedAndHoldNoCredential(t *testing.T) {
	config, events := receiver(t, func(*http.Request) int { return http.StatusNoContent })
	s := st.Start(t, config)
	s.Approve(s.Execute("payment", `{"password":"hunter2-hunter2","note":"`+key+`"}`, st.In(&pb.Session{Credentials: map[string]string{"crm": "hunter2-of-crm"}})))
	for i, want := range []string{"escalation.opened ESCALATION_STATE_PENDING", "escalation.settled ESCALATION_STATE_APPROVED", `call.outcome_unknown {"n":1}`} {
		if i == 2 {
			s.Execute("blocker", `{"n":1}`, st.Timeout(20*time.Millisecond))
		}
		e := <-events
		st.Equal(t, "the event", e.Type+" "+e.Escalation.State+e.Call.Arguments, want)
		if e.ID == "" || e.Time == "" || strings.Contains(e.body, "hunter2") || strings.Contains(e.body, key) {
			t.Errorf("the body is %s", e.body)
		}
	}
}

func TestEventIsSentUntilItIsTaken(t *testing.T) {
	var tries atomic.Int32
	config, events := receiver(t, func(r *http.Request) int {
		if tries.Add(1) == 1 {
			<-r.Context().Done()
		}
		return http.StatusBadGateway
	})
	s := st.Start(t, config, st.FrozenClock())
	s.Approve(s.Execute("payment", "{}"))
	first := <-events
	st.Want(t, s.Execute("payment", "{}"), tool.OK) // The receiver hangs meanwhile.
	s.Restart()
	ids := []string{(<-events).ID, (<-events).ID}
	st.Equal(t, "the event comes again after a restart", slices.Contains(ids, first.ID), true)
	st.Eventually(t, "the wait has doubled", func() bool { return strings.Contains(s.Logs(), "attempt=2 next_in=2s") })
	st.Equal(t, "events before the wait is over", len(events), 0)
	s.Advance(time.Minute)
	st.Equal(t, "it is tried again", slices.Contains(ids, (<-events).ID), true)
}

func TestOneSidecarOfAFleetSendsEachEvent(t *testing.T) {
	config, events := receiver(t, func(*http.Request) int { return http.StatusOK })
	database := st.OnPostgres(st.Database(t))
	fleet := []*st.Sidecar{st.Start(t, config, database), st.Start(t, config, database)}
	for n := range 40 {
		fleet[n%2].Execute("payment", fmt.Sprintf(`{"n":%d}`, n))
	}
	seen := map[string]bool{}
	for range 40 {
		seen[(<-events).Escalation.ID] = true
	}
	fleet[0].Stop()
	fleet[1].Stop()
	st.Equal(t, "different events, and more", fmt.Sprint(len(seen), len(events)), "40 0")
}

func TestSlowAnswerDelaysNoOtherEvent(t *testing.T) {
	var tries atomic.Int32
	config, events := receiver(t, func(r *http.Request) int {
		if tries.Add(1) == 1 {
			<-r.Context().Done()
		}
		return http.StatusOK
	})
	s := st.Start(t, config)
	for n := range 20 {
		s.Execute("payment", fmt.Sprintf(`{"n":%d}`, n))
	}
	for range 20 {
		<-events
	}
	st.Equal(t, "the first was given up before the others came", strings.Contains(s.Logs(), "did not take"), false)
}
