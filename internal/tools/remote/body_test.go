package remote_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestRedirectTakesNoWriteToAnotherOrigin(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	r.Serve("other.example.com", r.recorded(answer))
	for _, status := range []string{"307", "308"} {
		for _, fields := range []string{`"body":"b"`, `"method":"DELETE"`, `"method":"GET","body":"b"`} {
			result, _ := r.call(tool.Failed, "unexpected_status", "/?status="+status+"&Location=http://other.example.com/in", fields)
			st.Want(t, result, tool.Failed, "http://other.example.com/in")
			st.Equal(t, "requests", len(r.take()), 1)
		}
		for _, to := range []string{"/same", "https://api.example.com/secure"} {
			r.call(tool.OK, "", "/?status="+status+"&Location="+to, `"body":"b","ca_bundle_path":"ca.pem"`)
			st.Equal(t, "the body at "+to, r.take()[1].body, "b")
		}
	}
}

func TestWriteThatBecameAReadIsNoSuccess(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	for _, c := range [][2]string{{"POST", "301"}, {"POST", "302"}, {"PUT", "301"}, {"DELETE", "302"}} {
		result, _ := r.call(tool.Failed, "unexpected_status", "/?status="+c[1]+"&Location=/orders/", `"body":{"sku":"A1"},"method":"`+c[0]+`"`)
		st.Want(t, result, tool.Failed, c[0]+" with "+c[1], "http://api.example.com/orders/", "GET")
		st.Equal(t, "it may have acted", result.GetError().GetMayHaveActed(), true)
		st.Equal(t, "requests", len(r.take()), 2)
	}
	r.call(tool.Failed, "unexpected_status", "/?status=302", "")
	r.call(tool.OK, "", "/?status=303&Location=/orders/1", "")
	r.call(tool.OK, "", "/?status=302&Location=/orders/1", `"validation":{"expected_status":302}`)
	result, _ := r.call(tool.OK, "", "/?status=302&Location=/login", `"method":"GET"`)
	st.Want(t, result, tool.OK, "is from http://api.example.com/login")
}

func TestBodyIsEncodedAsItsTypeSays(t *testing.T) {
	t.Parallel()
	r := start(t, "", func(w http.ResponseWriter, req *http.Request) {
		_ = req.ParseMultipartForm(1 << 20) // It reads the other kind too.
		fmt.Fprint(w, req.PostForm)
	})
	for _, kind := range []string{"application/x-www-form-urlencoded; charset=utf-8", "multipart/form-data", "multipart/form-data; boundary=own"} {
		_, out := r.call(tool.OK, "", "/", `"headers":{"content-type":"`+kind+`"},"body":{"to":"a&é","n":9007199254740993,"l":[1,2],"m":{"k":[true]},"no":null}`)
		st.Equal(t, kind, string(out.Body), `"map[l:[1 2] m[k][0]:[true] n:[9007199254740993] to:[a&é]]"`)
		r.call(tool.Refused, "invalid_config", "/", `"headers":{"content-type":"`+kind+`"},"body":[1]`)
	}
	for _, kind := range []string{"text/xml", "text/csv", "application/json; charset=latin1"} {
		r.call(tool.Refused, "invalid_config", "/", `"headers":{"content-type":"`+kind+`"},"body":{"a":"日"}`)
	}
	for _, c := range []struct{ kind, body, want string }{
		{"application/x-www-form-urlencoded", `"{\"to\":\"ann\"}"`, "to=ann"},
		{"application/x-www-form-urlencoded; charset=shift_jis", `{"a":"日"}`, "a=%93%FA"},
		{"text/plain; charset=iso-8859-1", `"é"`, "\xe9"},
		{"application/x-ndjson", `[{"a": 1}, {"a": 2}]`, "{\"a\":1}\n{\"a\":2}\n"},
	} {
		r.take()
		r.call(tool.OK, "", "/", `"headers":{"content-type":"`+c.kind+`"},"body":`+c.body)
		st.Equal(t, c.kind, r.take()[0].body, c.want)
	}
}

func TestPageIsReadInTheCharsetThatItNames(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	for _, c := range []struct{ kind, body, want string }{
		{"text/html", "<meta charset=shift_jis>\x93\xfa\x96\x7b", "日本"},
		{"text/html; charset=shift_jis", "<meta charset=utf-8>\x93\xfa\x96\x7b", "日本"},
		{"text/html", strings.Repeat(" ", 2000) + "日本", "日本"},
		{"application/json", `"<meta charset=shift_jis>日本"`, "日本"},
		{"text/plain", "\xff\xfeh\x00i\x00", `"hi"`},
	} {
		result, out := r.call(tool.OK, "", "/?"+url.Values{"type": {c.kind}, "body": {c.body}}.Encode(), `"method":"GET"`)
		if !strings.Contains(string(out.Body), c.want) || strings.Contains(result.GetText(), "notes") {
			t.Errorf("%s gave %s, want %s", c.kind, result.GetText(), c.want)
		}
	}
	for _, c := range []struct{ kind, start string }{
		{"text/html", ""}, {"text/csv", ""}, {"text/plain; charset=utf-8", ""},
		{"application/rss+xml", "<?xml version='1.0' encoding='Shift_JIS'?>"},
		{"text/html", strings.Repeat(" ", 2000) + "<meta charset=shift_jis>"},
	} {
		result, _ := r.call(tool.OK, "", "/?"+url.Values{"type": {c.kind}, "body": {c.start + "\x93\xfa"}}.Encode(), `"method":"GET"`)
		st.Want(t, result, tool.OK, "may be wrong")
	}
}
