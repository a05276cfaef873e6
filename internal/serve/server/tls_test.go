package server_test

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// selfSigned returns a certificate for loopback, and a file that holds it and its key.
func selfSigned(t *testing.T) (tls.Certificate, string) {
	public, private, err := ed25519.GenerateKey(nil)
	st.Must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(nil, template, template, public, private)
	st.Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	st.Must(t, err)
	file := st.WriteFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	cert, err := tls.LoadX509KeyPair(file, file)
	st.Must(t, err)
	return cert, file
}

func TestTLSAdmitsOnlyKnownClientsWithAToken(t *testing.T) {
	t.Parallel()
	ours, ourFile := selfSigned(t)
	client, clientFile := selfSigned(t)
	stranger, _ := selfSigned(t)
	s := st.Start(t, st.With(func(o *daemon.Options) {
		o.Listen, o.TLS = []string{"127.0.0.1:0"}, server.TLSFiles{Cert: ourFile, Key: ourFile, ClientCA: clientFile}
	}))
	roots := x509.NewCertPool()
	roots.AddCert(ours.Leaf)
	call := func(token string, certs ...tls.Certificate) codes.Code {
		conn, err := grpc.NewClient(s.Addresses[1], grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: certs})))
		st.Must(t, err)
		defer conn.Close()
		_, err = pb.NewSidecarServiceClient(conn).ExecuteTool(metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token), st.Request("counter", "{}"))
		return status.Code(err)
	}
	st.Equal(t, "a known client", call(s.Tokens.Agent, client), codes.OK)
	st.Equal(t, "with no token", call("", client), codes.Unauthenticated)
	st.Equal(t, "with no certificate", call(s.Tokens.Agent), codes.Unavailable)
	st.Equal(t, "a stranger", call(s.Tokens.Agent, stranger), codes.Unavailable)
	_, err := pb.NewSidecarServiceClient(st.Dial(t, s.Addresses[1], s.Tokens.Agent)).ExecuteTool(t.Context(), st.Request("counter", "{}"))
	st.Equal(t, "in the clear", status.Code(err), codes.Unavailable)
	st.Equal(t, "runs", s.Runs("counter"), 1)
}

func TestAddressBeyondLoopbackNeedsTLS(t *testing.T) {
	if _, err := server.Listen(t.Context(), ":0", server.TLSFiles{}); err == nil || !strings.Contains(err.Error(), "--tls-cert") {
		t.Errorf("the error is %v", err)
	}
}
