package remote_test

import (
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const secrets = `secrets:
  KEY: {env: TEST_KEY, hosts: ["api.example.com:80"]}
  UNSET: {hosts: ["*:80"]}
`

func hexMAC(algorithm, text string) string {
	mac := hmac.New(map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New}[algorithm], []byte("signing-key"))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func TestEachKindOfAuthReachesTheServer(t *testing.T) {
	t.Setenv("TEST_KEY", "signing-key")
	r := start(t, secrets, answer)
	const body = `{"b":1,"a":"é"}`
	for _, c := range []struct{ auth, field, header, want string }{
		{`"type":"api_key","key":"X-Key"`, "value", "X-Key", "signing-key"},
		{`"type":"api_key","key":"k","in":"query"`, "value", "", "k=signing-key"},
		{`"type":"bearer"`, "token", "Authorization", "Bearer signing-key"},
		{`"type":"basic","username":"me"`, "password", "Authorization", "Basic bWU6c2lnbmluZy1rZXk="},
		{`"type":"hmac"`, "secret", "X-Signature", hexMAC("sha256", body)},
		{`"type":"hmac","algorithm":"sha512"`, "secret", "X-Signature", hexMAC("sha512", body)},
		{`"type":"hmac","algorithm":"sha1","header_name":"Sig"`, "secret", "Sig", hexMAC("sha1", body)},
	} {
		for _, credential := range []string{`":"signing-key"`, `_env":"KEY"`} {
			r.call(tool.OK, "", "/", `"body":`+body+`,"auth":{`+c.auth+`,"`+c.field+credential+`}`)
			seen := r.take()[0]
			st.Equal(t, c.auth, seen.Header.Get(c.header)+seen.URL.RawQuery+seen.body, c.want+body)
		}
	}
	r.call(tool.OK, "", "/?body=hi&X-Signature="+hexMAC("sha256", "hi"), `"validation":{"signature_secret_env":"KEY"}`)
}

func TestNamedSecretGoesOnlyToItsHosts(t *testing.T) {
	t.Setenv("TEST_KEY", "signing-key")
	r := start(t, secrets, answer)
	for _, c := range [][2]string{
		{"/", `"type":"bearer","token_env":"TEST_KEY"`},
		{"/", `"type":"bearer","token_env":"UNSET"`},
		{"http://other.test", `"type":"bearer","token_env":"KEY"`},
		{"/", `"type":"oauth2","client_id":"me","client_secret_env":"KEY","token_url":"http://other.test"`},
		{"http://other.test", `"type":"oauth2","client_id":"me","client_secret_env":"KEY","token_url":"http://api.example.com"`},
	} {
		r.call(tool.Refused, "auth_failed", c[0], `"auth":{`+c[1]+`}`)
	}
	st.Equal(t, "dials", len(r.Dialed()), 0)
}

func TestTokenIsCachedUntilItExpires(t *testing.T) {
	t.Parallel()
	var issued atomic.Int32
	r := start(t, "", func(w http.ResponseWriter, req *http.Request) {
		id, password, _ := req.BasicAuth()
		switch {
		case req.URL.Path != "/token":
			w.Header().Set("Echo", req.Header.Get("Authorization"))
			answer(w, req)
		case id != "me" || password != "right-secret" || req.FormValue("grant_type") != "client_credentials" || req.FormValue("scope") != "a b":
			http.Error(w, "invalid_client", http.StatusUnauthorized)
		default:
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":"access-token-%d","expires_in":600}`, issued.Add(1))
		}
	})
	const auth = `"auth":{"type":"oauth2","token_url":"http://api.example.com/token","client_id":"me","client_secret":"right-secret","scopes":["a","b"]}`
	use := func(want string) {
		t.Helper()
		_, out := r.call(tool.OK, "", "/", auth)
		seen := r.take()
		st.Equal(t, "the token sent", seen[len(seen)-1].Header.Get("Authorization"), "Bearer access-token-"+want)
		st.Equal(t, "the token shown", out.Headers["Echo"], "Bearer [REDACTED]")
	}
	var racing sync.WaitGroup
	for i := range 4 {
		racing.Go(func() { r.Execute("remote_trigger", arguments(fmt.Sprint("/", i), auth)) })
	}
	racing.Wait()
	use("1")
	r.Advance(10 * time.Minute)
	use("2")
	r.call(tool.Failed, "auth_failed", "/?status=401", auth)
	use("3")
	result, _ := r.call(tool.Failed, "auth_failed", "/", strings.Replace(auth, "right", "wrong", 1))
	st.Want(t, result, tool.Failed, "invalid_client")
	for _, seen := range r.take() {
		st.Equal(t, "path", seen.URL.Path, "/token")
	}
}

func TestCredentialsDoNotFollowARedirectToAnotherOrigin(t *testing.T) {
	t.Parallel()
	r := start(t, "", func(w http.ResponseWriter, req *http.Request) {
		if to := req.URL.Query().Get("to"); req.URL.Path == "/" {
			http.Redirect(w, req, to+"?"+req.URL.RawQuery, http.StatusTemporaryRedirect)
		}
	})
	r.Serve("sub.api.example.com", r.recorded(answer))
	for _, fields := range []string{
		`"auth":{"type":"bearer","token":"hunter22"}`, `"auth":{"type":"api_key","key":"X-Custom","value":"hunter22"}`,
		`"auth":{"type":"api_key","key":"k","in":"query","value":"hunter22"}`, `"headers":{"X-Anything":"hunter22"}`,
	} {
		for to, follows := range map[string]bool{"/same": true, "http://sub.api.example.com/x": false, "https://api.example.com/x": false} {
			r.call(tool.OK, "", "/?to="+to, `"ca_bundle_path":"ca.pem","method":"GET",`+fields)
			second := r.take()[1]
			st.Equal(t, fields+" to "+to, strings.Contains(fmt.Sprint(second.URL, second.Header), "hunter22"), follows)
		}
	}
}

func TestPlantedSecretIsFoundNowhere(t *testing.T) {
	const named, literal = "NAMEDplant/+=0123456789", "LITERALplant/+=0123456789"
	t.Setenv("TEST_KEY", named)
	r := start(t, secrets, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/break" {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Echo", req.Header.Get("Authorization"))
		if req.URL.Path == "/token" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_ = req.ParseForm()
		_ = json.NewEncoder(w).Encode([]any{req.RequestURI, req.Header, req.PostForm, strings.Repeat(fmt.Sprint(req.Header), 400)})
	})
	var shown strings.Builder
	run := func(name, arguments string) {
		result := r.Execute(name, arguments)
		fmt.Fprintln(&shown, result, r.Record(result))
	}
	for _, credential := range []string{`":"` + literal + `"`, `_env":"KEY"`} {
		for _, auth := range []string{
			`"type":"bearer","token`, `"type":"basic","username":"me","password`, `"type":"api_key","key":"k","in":"query","value`,
			`"type":"oauth2","token_url":"http://api.example.com/token","client_id":"me","client_secret`,
		} {
			whole := arguments("/?private=query", `"auth":{`+auth+credential+`}`)
			run("remote_trigger", whole)
			run("remote_trigger", strings.Replace(whole, "/?", "/break?", 1))
			run("no_such_tool", whole)
			run("multi_tool_use.parallel", `{"tool_uses":[{"recipient_name":"remote_trigger","parameters":`+whole+`}]}`)
			run("remote_trigger", fmt.Sprintf("%q", whole))
			run("remote_trigger", whole[:len(whole)-3])
			run("remote_trigger", whole+" and {")
			run("remote_trigger", strings.ReplaceAll(whole, `"`, `'`))
			run("remote_trigger", strings.Replace(whole, "{", `{"timeout":0,`, 1))
			run("remote_trigger", strings.Replace(whole, "http", "ftp", 1))
		}
	}
	run("remote_trigger", arguments("/?api_key="+url.QueryEscape(literal), ""))
	run("remote_trigger", arguments("http://me:"+url.QueryEscape(literal)+"@api.example.com", ""))
	run("remote_trigger", arguments("/", `"headers":{"Authorization":"Bearer `+literal+`"}`))
	run("echo", fmt.Sprintf(`{"a":%q,"b":%q}`, named, r.Tokens.Operator))
	r.Stop()
	st.Equal(t, "a query in the log", strings.Contains(r.Logs(), "private=query"), false)
	st.Equal(t, "a URL in the log", strings.Contains(r.Logs(), "http://api.example.com/"), true)
	st.Equal(t, "the operator's token is shown", strings.Contains(shown.String(), r.Tokens.Operator), false)
	places := map[string]string{"results": shown.String(), "the log": r.Logs()}
	st.Must(t, filepath.WalkDir(string(r.Dir), func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // Folders have no content.
		places[path] = string(data)
		return err
	}))
	for place, content := range places {
		for _, trace := range []string{"plant", base64.StdEncoding.EncodeToString([]byte(named))[:12], base64.StdEncoding.EncodeToString([]byte(literal))[:12]} {
			if i := strings.Index(content, trace); i >= 0 {
				t.Errorf("%s holds %q", place, content[max(i-200, 0):min(i+100, len(content))])
			}
		}
	}
}
