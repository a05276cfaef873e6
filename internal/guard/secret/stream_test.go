package secret_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

const pem = "-----BEGIN KEY-----\nfirstLineOfTheDummyKey\nsecondLineOfTheDummyKey\nAb==\n-----END KEY-----"

func TestEachLineOfASecretIsRedacted(t *testing.T) {
	for text, want := range map[string]string{
		pem: "[REDACTED]",
		"2\tfirstLineOfTheDummyKey\n3\tsecondLineOfTheDummyKey\n": "2\t[REDACTED]\n3\t[REDACTED]\n",
		strings.ReplaceAll(pem, "\n", "\r\n"):                     "-----BEGIN KEY-----\r\n[REDACTED]\r\n[REDACTED]\r\n[REDACTED]\r\n-----END KEY-----",
	} {
		st.Equal(t, "the operator's", secret.New(pem).Redact(text), want)
		st.Equal(t, "a call's", masker(pem).Redact(text), want)
	}
}

func TestEscapedSecretIsRedactedInPlainText(t *testing.T) {
	s := secret.New("pä/ss😀word")
	for _, form := range []string{`p\u00e4/ss\ud83d\ude00word`, `\u0070\u00E4\/ss😀wor\u0064`, `p\\u00e4/ss\\ud83d\\ude00word`} {
		st.Equal(t, form, s.Redact(`C:\users \u00e4 {"k":"`+form+`"} \u00`), `C:\users \u00e4 {"k":"[REDACTED]"} \u00`)
	}
}

func TestSecretIsRedactedAsPythonAndBashQuoteIt(t *testing.T) {
	const script = `import html, json, os, shlex, subprocess
s = os.environ["DUMMY"]
for form in repr(s), ascii(s), repr(s.encode()), json.dumps(s), shlex.quote(s), html.escape(s):
    print(form, json.dumps(form, ensure_ascii=False), sep="\n")
print(subprocess.run(["bash", "-xc", ': "$DUMMY"'], env={"DUMMY": s}, stderr=subprocess.PIPE, text=True).stderr, end="")`
	for _, value := range []string{"dummy-ä€😀-dummy", `dummy'"\&<-dummy`, "dummy's\u00a0ä-dummy", "dummy-ä-one\ndummy-ö-two"} {
		python := exec.CommandContext(t.Context(), st.Program(t, "python3"), "-c", script)
		python.Env = append(os.Environ(), "DUMMY="+value, "PYTHONUTF8=1")
		out, err := python.Output()
		st.Must(t, err)
		for line := range strings.Lines(string(out)) {
			if got := secret.New(value).Redact(line); strings.Contains(got, "dummy") || !strings.Contains(got, secret.Mask) {
				t.Errorf("%q is shown as %s", value, got)
			}
		}
	}
}

func TestStreamGivesWhatRedactGivesWhereverItIsSplit(t *testing.T) {
	long := strings.Repeat("0123456789", 9)
	s := secret.New(pem, "pä/ss😀word", long, "abcdefgh", "efghijkl").Masker()
	s.Add("pass")
	encoded := base64.StdEncoding.EncodeToString([]byte("...." + long))
	parts := []string{
		pem, "firstLineOfTheDummyKey", "pä/ss😀word", `p\u00e4\/ss\ud83d\ude00word`, `p\\u00e4/ss\\ud83d\\ude00word`, "abcdefghijkl",
		encoded[:76] + "\r\n" + encoded[76:], `p\xe4/ss\U0001f600word`, "pass", "ed", "abcdefg", " ", "\n", `\u`, strings.Repeat("x ", 80),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		var text, got strings.Builder
		for range 6 {
			text.WriteString(parts[random.IntN(len(parts))])
		}
		stream, most := s.Stream(), 1+random.IntN(40)
		for rest := text.String(); rest != ""; {
			n := min(1+random.IntN(most), len(rest))
			got.WriteString(stream.Next(rest[:n]))
			rest = rest[n:]
		}
		st.Equal(t, fmt.Sprintf("%q", text.String()), got.String()+stream.Flush(), s.Redact(text.String()))
	}
}

func TestStreamHoldsBackOnlyTheStartOfASecret(t *testing.T) {
	stream := secret.New("hunter2222").Masker().Stream()
	st.Equal(t, "a prompt", stream.Next("Name? "), "Name? ")
	st.Equal(t, "a start", stream.Next("the hunt"), "the ")
	st.Equal(t, "no secret after all", stream.Next("s, hunter22"), "hunts, ")
	st.Equal(t, "its end", stream.Next("22. hun"), "[REDACTED]. ")
	st.Equal(t, "the rest", stream.Flush(), "hun")
}
