// Package webhook posts signed events to the operator's URL, each until it has been taken.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/parse/retryafter"
	"github.com/toolsidecar/toolsidecar/internal/store/outbox"
)

const (
	timeout = 10 * time.Second
	// lease is how long an event is one sidecar's to send.
	lease      = timeout + 5*time.Second
	poll       = 200 * time.Millisecond
	maxBackoff = 5 * time.Minute
)

// Sender empties the outbox, one event at a time.
type Sender struct {
	Queue *outbox.Outbox
	Log   *slog.Logger
	// Settings holds nil while there is no webhook.
	Settings atomic.Pointer[approval.Webhook]
}

// Run sends until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	defer transport.CloseIdleConnections()
	// A redirect would turn the POST into a GET, or hand the event to another host.
	client := &http.Client{Transport: transport, Timeout: timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	for ctx.Err() == nil {
		if !s.sendNext(ctx, client) {
			select {
			case <-time.After(poll):
			case <-ctx.Done():
			}
		}
	}
}

// sendNext reports whether it delivered an event.
func (s *Sender) sendNext(ctx context.Context, client *http.Client) bool {
	settings := s.Settings.Load()
	if settings == nil {
		return false
	}
	e, err := s.Queue.Take(ctx, lease)
	if err != nil || e == nil {
		return false // The store logs its own faults.
	}
	asked, err := post(ctx, client, settings, e.Body)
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
func post(ctx context.Context, client *http.Client, to *approval.Webhook, body []byte) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	mac := hmac.New(sha256.New, []byte(os.Getenv(to.SecretEnv)))
	mac.Write(body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Signature", "sha256="+hex.EncodeToString(mac.Sum(nil)))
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
