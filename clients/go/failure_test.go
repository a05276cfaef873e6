package toolsidecar

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestTransportErrorsSayWhetherARequestMayHaveGotThrough(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	post := func() error {
		_, err := http.Post(server.URL, "", nil) //nolint:bodyclose,noctx // It always fails.
		return err
	}
	dropped := post()
	server.Close()
	for err, want := range map[error]string{
		dropped: "NETWORK true",
		post():  "NETWORK false",
		fmt.Errorf("pay: %w", errors.Join(dropped, post())): "NETWORK true",
		errors.Join(post(), post()):                         "NETWORK false",
		fmt.Errorf("pay: %w", context.DeadlineExceeded):     "TIMEOUT true",
		fmt.Errorf("pay: %w", ErrOutcomeUnknown):            "UNSPECIFIED true",
		status.Error(codes.Unavailable, "gone"):             "NETWORK true",
		status.Error(codes.NotFound, "no such order"):       "UNSPECIFIED false",
		&ToolError{Category: timeout}:                       "TIMEOUT false",
		errors.New("no funds"):                              "UNSPECIFIED false",
	} {
		r := failure(err)
		if got := fmt.Sprint(r.GetError().GetCategory(), r.GetOutcomeUnknown()); got != "ERROR_CATEGORY_"+want {
			t.Errorf("%v: %s, want %s", err, got, want)
		}
	}
}
