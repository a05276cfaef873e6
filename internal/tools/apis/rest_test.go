package apis_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	allow = "policy: {default: allow}\nretry: {base_delay: 1ms}\nlimits: {repeats: unlimited, per_second: unlimited, per_minute: unlimited}\n"
	keyed = "idempotency: {header: Idempotency-Key, window: 1h}"

	get, put, refund = "api__shop__orders_get", "api__shop__putOrder", "api__shop__PostRefunds"
)

var shopDocument = filepath.Join(st.Root(), "internal/tools/apis/openapi/testdata/shop.yaml")

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func shop(url, more string) string {
	return fmt.Sprintf("apis:\n  shop: {openapi: %q, base_url: %q, operations: [PostRefunds, '* /orders/*'], %s}\n", shopDocument, url+"/v1", more)
}

func listed(t *testing.T, s *st.Sidecar) map[string]*pb.Tool {
	t.Helper()
	list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"api__*"}}}})
	st.Must(t, err)
	tools := map[string]*pb.Tool{}
	for _, listed := range list.GetTools() {
		tools[listed.GetName()] = listed
	}
	return tools
}

func TestListedOperationsAreToolsLikeAnyOther(t *testing.T) {
	t.Setenv("SHOP_KEY", "key-of-the-shop")
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodDelete {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		if r.URL.Query().Has("tags") {
			w.Header().Set("Link", "</next>; rel=next")
		}
		fmt.Fprintf(w, `{"id":9007199254740993,"saw":%q}`, fmt.Sprint(r.RequestURI, " ", r.Header.Get("Authorization") == "Bearer key-of-the-shop", " key-of-the-shop ", string(body)))
	})
	s := st.Start(t, st.Config(shop(url, `headers: {Authorization: "Bearer ${SHOP_KEY}"}`)))
	var traits []string
	for name, listed := range listed(t, s) {
		traits = append(traits, fmt.Sprintln(name, listed.GetSource(), listed.GetReadOnly(), listed.GetIdempotent()))
	}
	slices.Sort(traits)
	st.Equal(t, "the tools", strings.Join(traits, ""), refund+" api:shop false false\napi__shop__delete_orders_id api:shop false true\n"+get+" api:shop true false\n"+put+" api:shop false true\n")
	st.Equal(t, "a read", s.Execute("orders_get", `{"id": 7, "created<": "x"}`).GetOutputJson(), `{"id":9007199254740993,"saw":"/v1/orders/7?created%3C=x true [REDACTED] "}`)
	st.Want(t, s.Execute(get, `{"id":"7","tags":["a"]}`), tool.OK, "9007199254740993", "Link: </next>")
	st.Want(t, s.Execute(put, `{"id":"..","total":1}`), tool.Refused, "another path")
	for call, words := range map[[2]string]string{{refund, `{"order":7}`}: "order=7", {"api__shop__delete_orders_id", `{"id":"7"}`}: "[HTTP 204 No Content]"} {
		s.Approve(s.Execute(call[0], call[1]))
		st.Want(t, s.Execute(call[0], call[1]), tool.OK, words)
	}
}

func TestBrokenAPITakesOnlyItselfDown(t *testing.T) {
	t.Parallel()
	url := serve(t, func(http.ResponseWriter, *http.Request) {})
	config, down := shop(url, ""), map[string][2]string{
		"typo":    {"openapi: DOC, base_url: URL, operations: [PostRefund]", `"PostRefund" matches nothing; the nearest is "PostRefunds"`},
		"route":   {"openapi: DOC, base_url: URL, operations: ['post /refnds*']", `the nearest is "POST /refunds"`},
		"lost":    {"openapi: none.json, base_url: URL, operations: [a]", "none.json"},
		"key":     {"openapi: DOC, base_ur: URL, operations: [a]", `"base_url"`},
		"nobase":  {"openapi: DOC, operations: [a]", "base_url is missing"},
		"badbase": {"openapi: DOC, base_url: example.com, operations: [a]", "http://"},
		"unset":   {"openapi: DOC, base_url: URL, operations: [a], headers: {A: '${NO_SUCH_VARIABLE}'}", "NO_SUCH_VARIABLE"},
		"window":  {"openapi: DOC, base_url: URL, operations: [a], idempotency: {header: K}", "window"},
		"empty":   {"openapi: URL, base_url: URL, operations: [a]", "it is empty"},
		"noport":  {"grpc: example.com, operations: [a]", "HOST:PORT"},
	}
	for name, c := range down {
		config += "  " + name + ": {" + strings.NewReplacer("DOC", strconv.Quote(shopDocument), "URL", strconv.Quote(url)).Replace(c[0]) + "}\n"
	}
	s := st.Start(t, st.Config(config))
	for name, c := range down {
		st.Want(t, s.Execute("api__"+name+"__x", "{}"), tool.Refused, "api:"+name+" is down", c[1])
	}
	st.Want(t, s.Execute(get, `{"id":"1"}`), tool.OK)
}

func TestDocumentIsFetchedOnceItsServerIsUp(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		http.ServeFile(w, r, shopDocument)
	})
	s := st.Start(t, st.Config(strings.Replace(shop(url, ""), shopDocument, url+"/openapi.yaml", 1)))
	st.Want(t, s.Execute(get, `{"id":"1"}`), tool.Refused, "502")
	up.Store(true)
	st.Eventually(t, "the tools are there", func() bool { return len(listed(t, s)) == 4 })
}

func TestHostIsOpenToItsAPIAlone(t *testing.T) {
	t.Parallel()
	var strays atomic.Int32
	other := serve(t, func(http.ResponseWriter, *http.Request) { strays.Add(1) })
	url := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, other, http.StatusTemporaryRedirect) })
	s := st.Start(t, st.Config(allow+shop(url, "")))
	st.Want(t, s.Execute(get, `{"id":"1"}`), tool.Failed, "address guard")
	st.Want(t, s.Execute(refund, `{"order":1}`), tool.Failed, "another origin")
	st.Want(t, s.Execute("remote_trigger", fmt.Sprintf(`{"url":%q}`, url)), tool.Refused, "address guard")
	st.Equal(t, "requests at another port", strays.Load(), 0)
}

func TestCredentialsComeFromTheSessionOrATokenEndpoint(t *testing.T) {
	t.Parallel()
	var tokens atomic.Int32
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, secret, _ := r.BasicAuth(); secret == "the-client-secret" {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":"access-%d"}`, tokens.Add(1))
			return
		}
		fmt.Fprint(w, strings.ToUpper(r.Header.Get("Authorization")+" "+r.Header.Get("X-User")), " ", r.Header.Get("Authorization"), " ", r.Header.Get("X-User"))
	})
	s := st.Start(t, st.Config(shop(url, fmt.Sprintf(`headers: {X-User: "${session:user}"}, oauth: {token_url: %q, client_id: agent, client_secret: the-client-secret}`, url))))
	st.Want(t, s.Execute(refund, `{"order":1}`), tool.Refused, `credential "user"`)
	for _, user := range []string{"of-ann", "of-bob"} {
		result := s.Execute(get, `{"id":"1"}`, st.In(&pb.Session{Credentials: map[string]string{"user": user}}))
		st.Equal(t, "the answer", result.GetText(), "BEARER ACCESS-1 "+strings.ToUpper(user)+" Bearer [REDACTED] [REDACTED]")
	}
}

func TestFailuresHaveTheClassesOfRemoteTrigger(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		switch status, _ := strconv.Atoi(r.FormValue("order") + r.FormValue("tags")); status {
		case 0:
			panic(http.ErrAbortHandler)
		case 200:
			_, _ = w.Write(make([]byte, 10<<20+1))
		default:
			http.Error(w, "the service's words", status)
		}
	})
	s := st.Start(t, st.Config(allow+shop(url, "")+"breaker: {failures: 100}\ntools: {"+get+": {read_only: false}}"))
	for status, want := range map[int]string{
		400: "FAILED 1", 409: "FAILED 1", 429: "FAILED 3", 408: "OUTCOME_UNKNOWN 1", 503: "OUTCOME_UNKNOWN 1", 0: "OUTCOME_UNKNOWN 1", 200: "FAILED 1",
	} {
		for name, arguments := range map[string]string{refund: `{"order":%d}`, get: `{"id":"1","tags":["%d"]}`} {
			s.Execute(put, `{"id":"1","total":1}`, st.Attempts(1), st.Repeating)
			requests.Store(0)
			result := s.Execute(name, fmt.Sprintf(arguments, status), st.Repeating)
			st.Equal(t, fmt.Sprint(name, status), fmt.Sprint(result.GetStatus(), " ", requests.Load()), "CALL_STATUS_"+want)
			st.Equal(t, "it says why", strings.Contains(result.GetText(), "the service's words"), status > 200)
		}
	}
}

// payments acts once for each key. answer may stand in for its nth answer, and says so.
type payments struct {
	mu       sync.Mutex
	requests int
	keys     map[string]bool
	paid     map[string]int
}

func (p *payments) handler(answer func(n int, w http.ResponseWriter) bool) http.HandlerFunc {
	p.keys, p.paid = map[string]bool{}, map[string]int{}
	return func(w http.ResponseWriter, r *http.Request) {
		key, order := r.Header.Get("Idempotency-Key")+r.FormValue("request_id"), r.FormValue("order")
		p.mu.Lock()
		if p.requests++; !p.keys[key] || key == "" {
			p.keys[key] = true
			p.paid[order]++
		}
		n := p.requests
		p.mu.Unlock()
		if !answer(n, w) {
			fmt.Fprintf(w, `{"refunded":%s}`, order)
		}
	}
}

func (p *payments) times(order int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.paid[strconv.Itoa(order)]
}

func TestLostAnswerSettlesItself(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{{keyed, ""}, {"idempotency: {field: request_id, window: 1h}", ""}, {"", "tools: {" + refund + ": {deduplicates: 1h}}"}} {
		var p payments
		url := serve(t, p.handler(func(n int, w http.ResponseWriter) bool {
			switch n {
			case 1:
				panic(http.ErrAbortHandler)
			case 2:
				w.Header().Set("Retry-After", "0.01")
				w.WriteHeader(http.StatusConflict)
			}
			return n == 2
		}))
		result := st.Start(t, st.Config(allow+shop(url, c[0])+c[1])).Execute(refund, `{"order":7}`, st.Key("k"))
		st.Want(t, result, tool.OK, `{"refunded":7}`)
		st.Equal(t, "attempts and payments", fmt.Sprint(result.GetAttempts(), p.times(7)), "3 1")
	}
}

func TestRepeatGoesOutUnderTheFirstIDWithinTheWindow(t *testing.T) {
	t.Parallel()
	var (
		p      payments
		status atomic.Int32
	)
	url := serve(t, p.handler(func(_ int, w http.ResponseWriter) bool {
		w.WriteHeader(int(status.Load()))
		return status.Load() != http.StatusOK
	}))
	s := st.Start(t, st.Config(allow+shop(url, keyed)), st.FrozenClock())
	for _, c := range []struct {
		order, answer int
		want          tool.Status
	}{
		{1, 409, tool.Failed}, // Nothing of its own can be running yet.
		{2, 500, tool.OutcomeUnknown}, {2, 409, tool.OutcomeUnknown}, {2, 200, tool.OK},
		{3, 500, tool.OutcomeUnknown},
	} {
		status.Store(int32(c.answer))
		st.Want(t, s.Execute(refund, fmt.Sprintf(`{"order":%d}`, c.order), st.Attempts(1)), c.want)
		st.Equal(t, "payments", p.times(c.order), 1)
	}
	s.Advance(2 * time.Hour)
	st.Equal(t, "past the window", s.Execute(refund, `{"order":3}`).GetError().GetCode(), tool.CodeEarlierOutcomeUnknown)
}

func TestManyCallersEachPayOnce(t *testing.T) {
	t.Parallel()
	var (
		p       payments
		callers sync.WaitGroup
	)
	url := serve(t, p.handler(func(n int, w http.ResponseWriter) bool {
		if n%5 == 0 {
			w.WriteHeader(http.StatusBadGateway)
		}
		return n%5 == 0
	}))
	s := st.Start(t, st.Config(allow+shop(url, keyed)))
	for caller := range 64 {
		callers.Go(func() {
			for order := caller * 8; order < caller*8+8; order++ {
				st.Want(t, s.Execute(refund, fmt.Sprintf(`{"order":%d}`, order), st.Attempts(10), st.In(&pb.Session{Id: fmt.Sprint(caller)})), tool.OK, fmt.Sprintf(":%d}", order))
				st.Equal(t, "payments", p.times(order), 1)
			}
		})
	}
	callers.Wait()
}

func TestCommandPrintsAConfigThatLoads(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), st.Binary(t), "apis", shopDocument, "* /orders/*").Output()
	st.Must(t, err)
	for _, words := range []string{`base_url: "https://eu.shop.example.com/v1"`, `- "DELETE /orders/{id}"`, "# api__shop__orders_get GET /orders/{id} Read an order."} {
		st.Equal(t, words+" in "+string(out), strings.Contains(string(out), words), true)
	}
	st.Equal(t, "tools", len(listed(t, st.Start(t, st.Config(string(out))))), 3)
	out, _ = exec.CommandContext(t.Context(), st.Binary(t), "apis", os.DevNull).CombinedOutput()
	st.Equal(t, "the error is "+string(out), strings.Contains(string(out), "is not a file"), true)
}

func TestAPIPastALimitSaysWhichAndTakesOnlyItselfDown(t *testing.T) {
	t.Parallel()
	url := serve(t, func(http.ResponseWriter, *http.Request) {})
	var paths []string
	for i := range 10_001 {
		paths = append(paths, fmt.Sprintf(`"/%d": {"get": {}}`, i))
	}
	many := st.WriteFile(t, "many.json", `{"openapi": "3.0.0", "paths": {`+strings.Join(paths, ",")+`}}`)
	huge := st.WriteFile(t, "huge", "")
	st.Must(t, os.Truncate(huge, 64<<20+1))
	s := st.Start(t, st.Config(shop(url, "")+fmt.Sprintf(`
  many: {openapi: %[1]q, base_url: %[3]q, operations: ["GET /*"]}
  document: {openapi: %[2]q, base_url: %[3]q, operations: [a]}
  descriptors: {grpc: %[4]q, descriptors: %[2]q, operations: [a]}
`, many, huge, url, strings.TrimPrefix(url, "http://"))))
	for name, limit := range map[string]string{"many": "the limit is 10000", "document": "64 MiB", "descriptors": "64 MiB"} {
		st.Want(t, s.Execute("api__"+name+"__x", "{}"), tool.Refused, "api:"+name+" is down", limit)
	}
	st.Want(t, s.Execute(get, `{"id":"1"}`), tool.OK)
}
