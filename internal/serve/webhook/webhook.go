// Package webhook posts signed events to the operator's URL, each until it has been taken.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/parse/retryafter"
	"github.com/toolsidecar/toolsidecar/internal/store/outbox"
)

const (
	timeout = 10 * time.Second
	// lease is how long an event is one sidecar's to send. It may first wait for another of its subject.
	lease = 2*timeout + 5*time.Second
	// atOnce is how many events may be on their way.
	atOnce     = 8
	poll       = 200 * time.Millisecond
	maxBackoff = 5 * time.Minute
)

// Sender empties the outbox. Events of one escalation or call set out in their order, and others side by side.
type Sender struct {
	Queue *outbox.Outbox
	// Console is the console's address, or empty.
	Console string
	Log     *slog.Logger
	// Settings holds nil while there is no webhook.
	Settings atomic.Pointer[approval.Webhook]
}

// Run sends until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: atOnce}
	defer transport.CloseIdleConnections()
	// A redirect would turn the POST into a GET, or hand the event to another host.
	client := &http.Client{Transport: transport, Timeout: timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	var (
		sending sync.WaitGroup
		places  = make(chan struct{}, atOnce)
		// latest holds, by subject, the channel that is closed when its latest event has been tried.
		latest sync.Map
	)
	defer sending.Wait()
	for ctx.Err() == nil {
		places <- struct{}{}
		settings, e := s.next(ctx)
		if e == nil {
			<-places
			pause(ctx)
			continue
		}
		about, tried := headOf(e.Body), make(chan struct{})
		e.Body = about.linked(e.Body, s.Console)
		earlier, _ := latest.Swap(about.subject(), tried)
		sending.Go(func() {
			if earlier != nil {
				<-earlier.(chan struct{})
			}
			delivered := s.send(ctx, client, settings, e, about.ID)
			close(tried)
			if latest.CompareAndDelete(about.subject(), tried); !delivered {
				pause(ctx)
			}
			<-places
		})
	}
}

func pause(ctx context.Context) {
	select {
	case <-time.After(poll):
	case <-ctx.Done():
	}
}

// next gives no event if none is due, or there is no webhook.
func (s *Sender) next(ctx context.Context) (*approval.Webhook, *outbox.Event) {
	settings := s.Settings.Load()
	if settings == nil {
		return nil, nil
	}
	e, err := s.Queue.Take(ctx, lease)
	if err != nil {
		return nil, nil // The store logs its own faults.
	}
	return settings, e
}

// head is what names an event and its subject.
type head struct {
	ID         string
	Escalation struct{ ID string }
	Call       struct {
		Result struct {
			ExecutionID string `json:"execution_id"`
		}
	}
}

func headOf(body []byte) (h head) {
	_ = json.Unmarshal(body, &h) // The outbox wrote it.
	return h
}

func (h head) subject() string { return h.Escalation.ID + h.Call.Result.ExecutionID }

// linked adds the address of its subject's page to an event.
func (h head) linked(body []byte, console string) []byte {
	if console == "" {
		return body
	}
	page := "#/calls/"
	if h.Escalation.ID != "" {
		page = "#/inbox?q="
	}
	link, _ := json.Marshal(console + page + h.subject()) //nolint:errchkjson // It is a string.
	return slices.Concat([]byte(`{"console_url":`), link, []byte(","), body[1:])
}

// send reports whether it delivered the event.
func (s *Sender) send(ctx context.Context, client *http.Client, settings *approval.Webhook, e *outbox.Event, id string) bool {
	asked, err := post(ctx, client, settings, id, e.Body)
	// Where one of these writes fails, the event is sent again after its lease.
	switch lasting := context.WithoutCancel(ctx); {
	case err == nil:
		_ = s.Queue.Done(lasting, e)
	case ctx.Err() != nil:
		_ = s.Queue.Postpone(lasting, e, 0)
	default:
		wait := min(max(time.Second<<min(e.Attempt-1, 10), asked), maxBackoff)
		s.Log.WarnContext(ctx, "the approval webhook did not take an event", "error", err, "attempt", e.Attempt, "next_in", wait)
		_ = s.Queue.Postpone(lasting, e, wait)
	}
	return err == nil
}

// post also returns how long the receiver asks to be left alone.
func post(ctx context.Context, client *http.Client, to *approval.Webhook, id string, body []byte) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	sign(request.Header, os.Getenv(to.SecretEnv), id, body)
	response, err := client.Do(request)
	if err != nil {
		return 0, errors.Unwrap(err) // Without the URL, whose path may be a secret.
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // So that the connection can be used again.
	if response.StatusCode/100 == 2 {
		return 0, nil
	}
	wait, _ := retryafter.Read(response.Header, time.Now())
	return wait, fmt.Errorf("it answered with status %d", response.StatusCode)
}

// sign adds X-Signature, which covers the body, and the headers of Standard Webhooks, which also cover the time.
func sign(header http.Header, secret, id string, body []byte) {
	digest := func(key []byte, prefix string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(prefix))
		mac.Write(body)
		return mac.Sum(nil)
	}
	key, now := []byte(secret), strconv.FormatInt(time.Now().Unix(), 10)
	header.Set("X-Signature", "sha256="+hex.EncodeToString(digest(key, "")))
	if encoded, ok := strings.CutPrefix(secret, "whsec_"); ok {
		if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			key = decoded
		}
	}
	header.Set("Webhook-Id", id)
	header.Set("Webhook-Timestamp", now)
	header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(digest(key, id+"."+now+".")))
}
