package console_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/serve/console"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func start(t *testing.T, options ...st.Option) *st.Sidecar {
	return st.Start(t, append(options, st.With(func(o *daemon.Options) { o.HTTP = "127.0.0.1:0" }))...)
}

func link(t *testing.T, s *st.Sidecar) string {
	response, err := s.Operator.CreateConsoleLink(t.Context(), &pb.CreateConsoleLinkRequest{Operator: "ada"})
	st.Must(t, err)
	return response.GetUrl()
}

// client asks the API as the page does.
type client struct {
	t                   *testing.T
	s                   *st.Sidecar
	token, origin, host string
}

func (c client) ask(route, body string) (int, string) {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.s.URL+"/console/api/"+path, strings.NewReader(body))
	st.Must(c.t, err)
	request.Header, request.Host = http.Header{"Authorization": {"Bearer " + c.token}, "Origin": {c.origin}}, c.host
	response, err := http.DefaultClient.Do(request)
	st.Must(c.t, err)
	defer response.Body.Close()
	if policy := response.Header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || len(response.Cookies()) > 0 {
		c.t.Errorf("%s: the headers are %v", route, response.Header)
	}
	data, err := io.ReadAll(response.Body)
	st.Must(c.t, err)
	return response.StatusCode, string(data)
}

func (c client) want(route, body string, code int, words string) string {
	c.t.Helper()
	got, reply := c.ask(route, body)
	if got != code || !strings.Contains(reply, words) {
		c.t.Fatalf("%s gave %d %.500s, want %d and %q", route, got, reply, code, words)
	}
	return reply
}

func loginBody(link string) string {
	_, secret, _ := strings.Cut(link, "#login=")
	return fmt.Sprintf(`{"secret":%q}`, secret)
}

func logIn(t *testing.T, s *st.Sidecar) client {
	c := client{t: t, s: s, origin: s.URL}
	var reply struct{ Token string }
	st.Must(t, json.Unmarshal([]byte(c.want("POST login", loginBody(link(t, s)), 200, "token")), &reply))
	c.token = reply.Token
	return c
}

func TestLinkWorksOnceAndLoginsEnd(t *testing.T) {
	t.Parallel()
	s := start(t)
	c, used, late := logIn(t, s), loginBody(link(t, s)), loginBody(link(t, s))
	c.want("POST login", used, 200, "token")
	c.want("POST login", used, 401, "has been used")
	s.Advance(5 * time.Minute)
	c.want("POST login", late, 401, "expired")
	c.want("GET inbox", "", 200, `"pending":[]`)
	c.want("POST logout", "", 200, "")
	c.want("GET inbox", "", 401, "not logged in")
}

func TestLinksAndLoginsEndWithTheOperatorsToken(t *testing.T) {
	t.Parallel()
	s := start(t)
	c, unused := logIn(t, s), loginBody(link(t, s))
	st.Must(t, os.WriteFile(s.Dir.Path(statedir.OperatorToken), []byte("the-rotated-token"), 0o600))
	c.want("GET inbox", "", 401, "not logged in")
	c.want("POST login", unused, 401, "expired")
}

func TestWithoutHTTPTheErrorSaysWhatToDo(t *testing.T) {
	t.Parallel()
	_, err := st.Start(t).Operator.CreateConsoleLink(t.Context(), &pb.CreateConsoleLinkRequest{})
	st.Equal(t, "the code", status.Code(err), codes.FailedPrecondition)
	st.Equal(t, "it names the flag", strings.Contains(err.Error(), "sidecar serve --http"), true)
}

func TestOnlyTheOperatorsOwnPageDecides(t *testing.T) {
	t.Parallel()
	s := start(t)
	id := s.Execute("payment", "{}").GetEscalation().GetId()
	c, decide := logIn(t, s), "POST escalations/"+id
	const once = `{"decision":"once"}`
	for _, route := range []string{decide, "GET escalations/" + id, "GET inbox", "GET grants", "DELETE grants/x", "GET sessions", "GET calls", "GET calls/x", "GET tools"} {
		for _, token := range []string{"", s.Tokens.Agent} {
			client{t, s, token, s.URL, ""}.want(route, once, 401, "not logged in")
		}
		client{t, s, c.token, "http://127.0.0.1:1", ""}.want(route, once, 403, "its own page")
		client{t, s, c.token, "http://other.example", "other.example"}.want(route, once, 403, "host name")
	}
	client{t, s, c.token, "", ""}.want(decide, once, 403, "its own page")
	for body, words := range map[string]string{
		`{}`:                                   "want once, session, always or deny",
		`{"decision":"once","wholeTool":true}`: "can be widened",
		`{"decision":"once","scope":"always"}`: "scope",
		`{"decision":"deny","reason":"` + strings.Repeat("x", 5000) + `"}`: "4096",
		`{"reason":"` + strings.Repeat("x", 2<<20) + `"}`:                  "too large",
	} {
		c.want(decide, body, 400, words)
	}
	st.Want(t, s.Execute("payment", "{}"), tool.ApprovalRequired)
	client{t, s, c.token, "http://localhost:9000", "localhost:9000"}.want(decide, once, 200, "Approved once")
	c.want(decide, `{"decision":"deny"}`, 409, "was approved by ada")
	st.Want(t, s.Execute("payment", "{}"), tool.OK)
}

func TestWildcardAddressGoesByTheNamesInTheCertificate(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	st.Must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"*.pods.example", "sidecar.example"}}
	der, err := x509.CreateCertificate(nil, template, template, public, private)
	st.Must(t, err)
	c, err := console.New(console.Options{
		URL: "https://[::]:7434", Now: time.Now, CertFile: st.WriteFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))),
	})
	st.Must(t, err)
	url, _ := c.Link(approval.Actor{}, nil)
	st.Equal(t, url+" has the certificate's name", strings.HasPrefix(url, "https://sidecar.example:7434/console/#login="), true)
	for host, want := range map[string]int{"sidecar.example:7434": 200, "a.pods.example": 200, "other.example:7434": 403} {
		response := httptest.NewRecorder()
		c.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+host+"/console/", nil))
		st.Equal(t, host, response.Code, want)
	}
}

func TestOverviewsAndPagesAreTheSameOnBothStores(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"SQLite", "PostgreSQL"} {
		t.Run(name, func(t *testing.T) {
			options := []st.Option{st.Config("limits: {per_second: unlimited}")}
			if name == "PostgreSQL" {
				options = append(options, st.OnPostgres(st.NewSchema(t, st.Database(t))))
			}
			s := start(t, options...)
			for i := range 203 {
				s.Execute("echo", fmt.Sprintf(`{"n":%d}`, i))
			}
			odd := st.In(&pb.Session{Id: "a\x00b"})
			for _, name := range []string{"teleport", "levitate", "teleport"} {
				s.Execute(name, "{}", odd)
			}
			id := s.Execute("payment", "{}", odd).GetEscalation().GetId()
			c := logIn(t, s)
			c.want("GET inbox", "", 200, id)
			c.want("GET tools", "", 200, `"invented":[{"calls":2,"name":"teleport"`)
			c.want("GET tools", "", 200, `"tools":[{"calls":203,`)
			c.want("GET sessions", "", 200, `"refused":3,"session":{"key":"a%00b","name":"a\\u0000b"}},{"calls":203,`)
			page := func(query string) (summary string, first int64) {
				var reply struct {
					More  bool
					Calls []struct {
						Gist     string
						Position int64
					}
				}
				st.Must(t, json.Unmarshal([]byte(c.want("GET calls?"+query, "", 200, "gist")), &reply))
				return fmt.Sprint(len(reply.Calls), " from ", reply.Calls[0].Gist, " ", reply.More), reply.Calls[0].Position
			}
			latest, first := page("session=default")
			st.Equal(t, "the latest page", latest, "200 from n: 3 true")
			earlier, _ := page(fmt.Sprint("session=default&before=", first))
			st.Equal(t, "the page before", earlier, "3 from n: 0 false")
			later, _ := page(fmt.Sprint("session=default&after=", first))
			st.Equal(t, "what follows", later, "199 from n: 4 false")
		})
	}
}
