package secret_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

const planted = `s3/cr+et "va<lue>é?~~~`

func TestEachEncodingIsRedacted(t *testing.T) {
	s := secret.New(planted)
	quoted, _ := json.Marshal(planted)
	for _, form := range []string{
		planted, url.QueryEscape(planted), url.PathEscape(planted), string(quoted[1 : len(quoted)-1]),
		"s3/cr%2Bet%20%22va%3Clue%3E%C3%A9%3F~~~", "s3%2fcr%2bet+%22va%3clue%3e%c3%a9%3f~~~",
		base64.StdEncoding.EncodeToString([]byte(planted)), base64.URLEncoding.EncodeToString([]byte(planted)),
	} {
		st.Equal(t, form, s.Redact("a "+form+" b"), "a [REDACTED] b")
	}
	for _, user := range []string{"a:", "ab:", "abc:"} {
		got := s.Redact(base64.StdEncoding.EncodeToString([]byte(user + planted + "!")))
		if !strings.Contains(got, secret.Mask) || len(got) > len(secret.Mask)+12 {
			t.Errorf("inside a longer base64 text: %s", got)
		}
	}
	st.Equal(t, "with other escapes", s.RedactJSON(`{"a":"\u00733\/cr+et \"va<lue>\u00e9?~~~"}`), `{"a":"[REDACTED]"}`)
}

func TestBase64BrokenIntoLinesIsRedacted(t *testing.T) {
	long := strings.Repeat(planted, 4)
	t.Setenv("PLANTED", long)
	s := st.Start(t, st.Config("secrets: {PLANTED: {}}"))
	for _, c := range []struct {
		width int
		end   string
	}{{60, "\n"}, {64, "\n"}, {76, "\n"}, {76, "\r\n"}} {
		for _, before := range []int{0, 18, 45, 57, 120} {
			wrapped := "head\n"
			for line := range slices.Chunk([]byte(base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\x00", before)+long))), c.width) {
				wrapped += string(line) + c.end
			}
			arguments, err := json.Marshal(map[string]string{"text": wrapped + "tail"})
			st.Must(t, err)
			result := s.Execute("echo", string(arguments))
			for _, shown := range []string{result.GetText(), s.Record(result).GetArguments()} {
				rest := strings.NewReplacer(`\r`, "", `\n`, "", "\r", "", "\n", "").Replace(shown)
				if !strings.Contains(rest, "head"+strings.Repeat("A", before/3*4)+secret.Mask+"tail") {
					t.Errorf("in lines of %d after %d bytes: %s", c.width, before, shown)
				}
			}
		}
	}
}

func TestOverlappingSecretsLeaveNoRemains(t *testing.T) {
	st.Equal(t, "text", secret.New("abcdefgh", "efghijkl", "cdef").Redact("<abcdefghijkl>"), "<[REDACTED]>")
}

func TestShortLiteralMasksOnlyWholeWordsInStrings(t *testing.T) {
	got := masker("pass", "true", `,"a":"pass`).RedactJSON(`{"pass":true,"a":"pass passed true"}`)
	st.Equal(t, "JSON", got, `{"pass":true,"a":"[REDACTED] passed [REDACTED]"}`)
}

func TestCredentialFieldsAreMaskedByName(t *testing.T) {
	for arguments, want := range map[string]string{
		`{"auth":{"token":"x","key":"K"},"token":"USD"}`:    `{"auth":{"token":"[REDACTED]","key":"K"},"token":"USD"}`,
		`{"headers": {"X-Api-Key": "a\"b", "Accept": "c"}}`: `{"headers": {"X-Api-Key": "[REDACTED]", "Accept": "c"}}`,
		`{"db_password":-1234,"n":[1,"password"],"m":5}`:    `{"db_password":"[REDACTED]","n":[1,"password"],"m":5}`,
		`{"cmd":"password='$(make clean)'"}`:                `{"cmd":"password='$(make clean)'"}`,
		`{"auth":{"password_env":"NAME"},"value":"v"}`:      `{"auth":{"password_env":"NAME"},"value":"v"}`,
	} {
		st.Equal(t, arguments, masker().RedactArguments(arguments), want)
	}
}

func TestCredentialsInMalformedArgumentsAreMasked(t *testing.T) {
	for _, arguments := range []string{
		`{"auth": {"token": "hunter22"`, `{"auth": {"token": "hunter22`, `{'auth': {'password': 'hunter22'}}`,
		`{auth: {secret: hunter22}}`, `url="x", token="hunter22"`, "```json\n{\"auth\":{\"value\":\"hunter22\"}}\n```",
		`{"auth": "{\"token\": \"hunter22\"}",`, `{"headers": {"Authorization": "Bearer hunter22"}, "body": "hunter22",}`,
		`{"url": "https://me:hunter22@example.com/"`, `{"url": "https://example.com/?a=1&api_key=hunter22&b=2"`, `{“token”: “hunter22”}`,
	} {
		if got := masker().RedactArguments(arguments); strings.Contains(got, "hunter") || !strings.Contains(got, secret.Mask) {
			t.Errorf("%s became %s", arguments, got)
		}
	}
}

func TestSecretGoesOnlyToItsHosts(t *testing.T) {
	t.Setenv("VAR", "value-1234\n")
	t.Setenv("UNLISTED", "value-5678")
	var settings secret.Settings
	_, err := document.Decode("secrets", []byte(`
A: {env: VAR, hosts: [api.example.com, "plain.example.com:80", 127.0.0.1]}
UNSET: {hosts: ["*"]}
NOWHERE: {env: VAR}`), &settings)
	st.Must(t, err)
	s := secret.New()
	st.Equal(t, "warnings", fmt.Sprint(s.Load(settings)), "[secrets.UNSET: its environment variable is not set]")
	st.Equal(t, "variables", fmt.Sprint(s.EnvNames()), "[UNSET VAR]")
	for _, c := range [][3]string{
		{"A", "https://API.example.com/x", "value-1234"},
		{"A", "http://plain.example.com", "value-1234"},
		{"A", "http://127.0.0.1:8080", "value-1234"},
		{"A", "http://api.example.com", "unencrypted"},
		{"A", "https://api.example.com@other.test", "may not be sent"},
		{"NOWHERE", "https://api.example.com", "may not be sent"},
		{"UNSET", "https://api.example.com", "has no value"},
		{"UNLISTED", "https://api.example.com", "it has: A, UNSET"},
	} {
		u, _ := url.Parse(c[1])
		if got := fmt.Sprint(s.Resolve(c[0], u)); !strings.Contains(got, c[2]) {
			t.Errorf("%v: got %s", c, got)
		}
	}
	s.Load(nil)
	st.Equal(t, "usable once dropped", s.Exists("A"), false)
	st.Equal(t, "shown once dropped", s.Redact("value-1234"), secret.Mask)
}

func TestLogsLoseSecretsAndQueries(t *testing.T) {
	var out bytes.Buffer
	log := slog.New(secret.New("hunter22").Handler(slog.NewJSONHandler(&out, nil)))
	log.With("a", "hunter22").WithGroup("g").Info("hunter22", "error", errors.New(`Get "https://me:pw@example.com/p?q=private": hunter22`),
		slog.Group("inner", "list", []string{"hunter22"}), "bytes", []byte("hunter22"), "n", 7)
	got := out.String()
	if strings.Count(got, secret.Mask) != 5 || strings.Contains(got, "private") || !strings.Contains(got, `https://example.com/p\"`) || !strings.Contains(got, `"n":7`) {
		t.Error(got)
	}
}

func FuzzRedactedArgumentsStayJSON(f *testing.F) {
	f.Add(`{"auth":{"token":"abcd"},"password":1e5,"a":["\\","\"abcd"]}`, "abcd")
	f.Add(`{"token": "a://b:c@`, `":"`)
	f.Fuzz(func(t *testing.T, arguments, literal string) {
		got := masker(literal).RedactArguments(arguments)
		if jsontext.Value(arguments).IsValid() && !json.Valid([]byte(got)) {
			t.Errorf("%s became %s", arguments, got)
		}
		if got := masker(literal).RedactJSON(arguments); json.Valid([]byte(arguments)) && !json.Valid([]byte(got)) {
			t.Errorf("%s became %s", arguments, got)
		}
	})
}

func BenchmarkNothingToRedact(b *testing.B) {
	s := secret.New("ZQ3HNS5XKJ2WPM7RBT4VYC6DFG", "LM2AEU7IOW4XKJ5HNS3PQR6TBV", "ghp_0123456789abcdefghijklmnopqrstuvwxyz")
	arguments := `{"path":"internal/secret/secret.go","offset":1,"content":"` + strings.Repeat("some ordinary text ", 50) + `"}`
	for name, redact := range map[string]func(string) string{"text": s.Masker().Redact, "arguments": func(text string) string { return s.Masker().RedactArguments(text) }} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				redact(arguments)
			}
		})
	}
}
