// Package toolsidecar is the Go client of a sidecar. It finds one as the sidecar command does, gives
// each call an idempotency key so that it rides out a restart, and offers typed functions as tools.
package toolsidecar

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/reconnect"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const maxMessageBytes = 32 << 20

// ErrUnavailable is in the error for a sidecar that does not answer.
var ErrUnavailable = errors.New("no sidecar answers")

// ErrStoreUnavailable is in the error for a sidecar that answers, but cannot reach its store.
var ErrStoreUnavailable = errors.New("the sidecar runs, but its store is away")

// Options say which sidecar to use. The zero value finds the one of the current folder.
type Options struct {
	// Address is unix://PATH or HOST:PORT. If it, StateDir and Workspace are all empty, it is
	// $SIDECAR_ADDRESS. Without one, the state folder says where its sidecar listens.
	Address             string
	StateDir, Workspace string
	// Token defaults to $SIDECAR_TOKEN, and over TCP then to the state folder's agent token.
	Token string
	// Operator takes the state folder's operator token instead, which may approve calls.
	Operator bool

	// Any of these turns TLS on for TCP. The files are PEM, and default to $SIDECAR_TLS_CA,
	// $SIDECAR_TLS_CERT and $SIDECAR_TLS_KEY. A TLS that is set is used as it is.
	TLS                    *tls.Config
	TLSCA, TLSCert, TLSKey string

	// ReconnectTimeout is how long a call rides out a sidecar that is away. Zero means 30 seconds.
	ReconnectTimeout time.Duration
	// DialOptions come after the client's own, for a stats handler, say.
	DialOptions []grpc.DialOption
}

// Client is safe for concurrent use. Its embedded stub sends the token, and neither retries nor adds keys.
type Client struct {
	pb.SidecarServiceClient
	conn     *grpc.ClientConn
	patience time.Duration
	host     *host
	// where holds the flags with which the sidecar command finds this sidecar from any folder.
	where string
}

// Dial returns once a sidecar has answered and has accepted the token.
func Dial(ctx context.Context, o Options) (*Client, error) {
	dir, err := o.discover()
	if err != nil {
		return nil, err
	}
	transport, err := o.transport()
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient(o.Address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(bearer(o.Token)),
		grpc.WithNoProxy(),
		// A link that has died is noticed within 15 seconds. The sidecar allows a ping every 5.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 10 * time.Second,
		}),
	}, o.DialOptions...)...)
	if err != nil {
		return nil, err
	}
	c := &Client{SidecarServiceClient: pb.NewSidecarServiceClient(conn), conn: conn, patience: cmp.Or(o.ReconnectTimeout, 30*time.Second)}
	if _, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}); err != nil {
		conn.Close()
		return nil, c.explain(err)
	}
	// Health needs no token, so ask for something that does.
	if _, err := c.GetCall(ctx, &pb.GetCallRequest{ExecutionId: "none"}); status.Code(err) == codes.Unauthenticated {
		conn.Close()
		return nil, err
	}
	c.host, c.where = newHost(c.SidecarServiceClient), where(dir, o.Address)
	return c, nil
}

func where(dir statedir.Dir, address string) string {
	if local, err := dir.Address(); err == nil && local == address {
		return "--state-dir " + text.ShellWord(string(dir))
	}
	return "--address " + text.ShellWord(address) + " --token-file OPERATOR_TOKEN_FILE"
}

func (o *Options) discover() (_ statedir.Dir, err error) {
	dir, dirErr := statedir.Find(o.StateDir, o.Workspace)
	if o.Address == "" && o.StateDir == "" && o.Workspace == "" {
		o.Address = os.Getenv("SIDECAR_ADDRESS")
	}
	if o.Address == "" {
		if o.Address, err = dir.Address(); dirErr != nil || err != nil {
			return "", cmp.Or(dirErr, err)
		}
	}
	// Without a token, the server says what to send.
	switch o.Token = cmp.Or(o.Token, os.Getenv("SIDECAR_TOKEN")); {
	case o.Token != "" || dir == "":
	case o.Operator:
		o.Token, _ = statedir.ReadLine(dir.Path(statedir.OperatorToken))
	case !strings.HasPrefix(o.Address, "unix:"):
		o.Token, _ = statedir.ReadLine(dir.Path(statedir.AgentToken))
	}
	return dir, nil
}

func (o *Options) transport() (credentials.TransportCredentials, error) {
	ca := cmp.Or(o.TLSCA, os.Getenv("SIDECAR_TLS_CA"))
	cert, key := cmp.Or(o.TLSCert, os.Getenv("SIDECAR_TLS_CERT")), cmp.Or(o.TLSKey, os.Getenv("SIDECAR_TLS_KEY"))
	switch {
	case strings.HasPrefix(o.Address, "unix:"), o.TLS == nil && ca+cert+key == "":
		return insecure.NewCredentials(), nil
	case o.TLS != nil:
		return credentials.NewTLS(o.TLS), nil
	}
	config := &tls.Config{}
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, fmt.Errorf("the TLS CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the TLS CA %s holds no PEM certificate", ca)
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("the TLS client certificate and its key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return credentials.NewTLS(config), nil
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if b == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }

// Address is where the sidecar was found.
func (c *Client) Address() string { return c.conn.Target() }

// Conn is the connection, for other stubs such as health.
func (c *Client) Conn() *grpc.ClientConn { return c.conn }

// Close cancels the functions that are running, and waits for them.
func (c *Client) Close() error {
	c.host.close()
	return c.conn.Close()
}

func (c *Client) explain(err error) error {
	if status.Code(err) != codes.Unavailable {
		return err
	}
	if reconnect.Reason(err) == reconnect.StoreAway {
		return fmt.Errorf("%w: %s", ErrStoreUnavailable, status.Convert(err).Message())
	}
	return fmt.Errorf("%w on %s; start one with `sidecar serve` (%s)", ErrUnavailable, c.Address(), status.Convert(err).Message())
}

// persist calls try until the sidecar answers, and registers the functions before each try. try must
// be safe to repeat, and reports whether its answer was caused by a restart.
func (c *Client) persist(ctx context.Context, try func() (again bool, err error)) error {
	return c.persistAfter(ctx, c.host.register, try)
}

// persistAfter is persist with another step before each try.
func (c *Client) persistAfter(ctx context.Context, prepare func(context.Context) error, try func() (again bool, err error)) error {
	return c.explain(reconnect.Loop{Conn: c.conn, Patience: c.patience}.Do(ctx, func() (bool, error) {
		if err := prepare(ctx); err != nil {
			return false, err
		}
		return try()
	}))
}
