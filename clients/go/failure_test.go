package toolsidecar

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/stdlib"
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

func TestConnectionThatADatabaseDropsLeavesAWriteUnknown(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	answers := make(chan *pgproto3.ErrorResponse, 1)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server := pgproto3.NewBackend(conn, conn)
			if first, _ := server.ReceiveStartupMessage(); reflect.TypeOf(first) == reflect.TypeFor[*pgproto3.StartupMessage]() {
				server.Send(&pgproto3.AuthenticationOk{})
				server.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
				_ = server.Flush()
				_, _ = server.Receive()
				if answer := <-answers; answer != nil {
					server.Send(answer)
					server.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
					_ = server.Flush()
				}
			}
			conn.Close()
		}
	}()
	for answer, unknown := range map[*pgproto3.ErrorResponse]bool{nil: true, {Code: "57P01"}: true, {Code: "23505"}: false} {
		config, _ := pgx.ParseConfig("postgres://u@" + listener.Addr().String() + "?sslmode=disable")
		db := stdlib.OpenDB(*config)
		answers <- answer
		_, err := db.ExecContext(t.Context(), "INSERT INTO refunds VALUES (1)")
		if r := failure(err); r.GetOutcomeUnknown() != unknown || r.GetNotApplied() {
			t.Errorf("%v: %v", err, r)
		}
		db.Close()
	}
}
