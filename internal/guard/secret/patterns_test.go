package secret_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// invented is a random value of that length.
func invented(length int) string { return strings.Repeat("q7Zk2Xw9Lp", 10)[:length] }

// In each text, the credential stands between ‹ and ›.
var unnamed = []string{
	"dial postgres://app:‹hunter2›@db.example:5432/shop failed", "redis://:‹p@ss!word›@cache.example/0", `"url":"amqp:\/\/app:‹s3cret›@mq.example"`,
	"origin\thttps://‹" + invented(40) + "›@git.example/a.git (fetch)", "url = https://oauth2:‹" + invented(20) + "›@git.example/a.git",
	"host=db user=app password=‹correcthorse› sslmode=require", "Server=db;User Id=sa;Pwd=‹horse›;", "DB_PASSWORD=‹" + invented(10) + "›\n",
	"GET https://api.example/v1?q=a&api_key=‹abcdef›&b=1: refused", `"https://api.example/?q=a\u0026key=‹` + invented(24) + `›"`,
	`{"token":"‹` + invented(12) + `›","id":"` + invented(12) + `"}`, `{"client_secret": "‹` + invented(8) + `›"}`, `{"secret":"‹swordfish-and-chips›"}`,
	`"{\"access_token\":\"‹` + invented(30) + `›\"}"`, "Authorization: Bearer ‹" + invented(30) + "›\n", "api_key = '‹" + invented(32) + "›'", "  password: ‹" + invented(9) + "›\n",
	"CI_JOB_TOKEN=‹" + invented(20) + "›", "use ‹ghp_" + invented(36) + "› now", `"a\n‹sk-` + invented(48) + `›"`, "‹AIza" + invented(35) + "›",
	"-----BEGIN RSA PRIVATE KEY-----\n‹" + invented(64) + "›\n‹" + invented(10) + "==›\n-----END RSA PRIVATE KEY-----\n",
	`"-----BEGIN PRIVATE KEY-----\n‹` + invented(64) + `›\n‹` + invented(64) + `›\n-----END PRIVATE KEY-----\n"`,
	"------BEGIN PRIVATE KEY-----\n-‹" + invented(64) + "›\n-‹" + invented(8) + "›\n------END PRIVATE KEY-----\n",
	"  1\t-----BEGIN EC PRIVATE KEY-----\n  2\t‹" + invented(64) + "›\n  3\t‹" + invented(8) + "›\n  4\t-----END EC PRIVATE KEY-----\nafter\n",
	"keys/a.pem:-----BEGIN PRIVATE KEY-----\nkeys/a.pem:‹" + invented(64) + "›\nkeys/a.pem:-----END PRIVATE KEY-----\n",
	"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A\n\n‹" + invented(64) + "›\n-----END",
	"-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n‹" + invented(64) + "›\n", "-----BEGIN PRIVATE KEY----- ‹" + invented(64) + "› ‹" + invented(8) + "› -----END",
	`{"a":"-----BEGIN PRIVATE KEY-----\u000a‹` + invented(64) + `›\u0026","path":"notes"}`,
	"client-key-data: ‹LS0tLS1CRUdJTiBSU0EgUFJJVkFU" + invented(100) + "›\n",
	"postgres://app:‹pa/ss?w#rd›@db/x", "https://‹" + invented(32) + "›:X@api.example", "Data Source=db;Password=‹horse›;",
	"https://hooks.slack.com/services/T01/B01/‹" + invented(24) + "›", "https://api.telegram.org/bot1234:‹" + invented(35) + "›/getMe",
	"cannot verify ‹" + jwt + "›.", `{"jwt":"‹` + jwt + `›"}`, "Authorization: ApiKey ‹" + invented(30) + "›", `{"auth":"‹` + invented(32) + `›"}`,
	"<password>‹" + invented(12) + "›</password>", "'password' => '‹" + invented(12) + "›',", `password := "‹` + invented(12) + `›"`, "app --api-key ‹" + invented(12) + "› -v",
	`{"name":"DB_PASSWORD","value":"‹` + invented(12) + `›"}`, "- name: API_TOKEN\n  value: ‹" + invented(24) + "›\n", `<add key="ApiKey" value="‹` + invented(24) + `›"/>`,
	`{"password":"‹swordfish›"}`, `{"api_key": "‹open-sesame›"}`,
	"DB_PASS=‹" + invented(10) + "›", "STRIPE_KEY=‹" + invented(32) + "›", "PGPASSWORD=‹correcthorse› psql", "AWS_SECRET_ACCESS_KEY=‹/" + invented(39) + "›",
	"sent Bearer ‹" + invented(30) + "›.", `["bearer ‹` + invented(22) + `==›"]`, "find . -name token=‹" + invented(10) + "›$IFS-delete", "a://b:‹pa$Sw0rd›@c",
	"> Cookie: theme=dark; sid=‹" + invented(24) + "›; csrftoken=" + invented(24) + `; id="‹` + invented(16) + "›\"\n",
	"Set-Cookie: sid=‹" + invented(24) + "›; Domain=" + invented(20) + ".example", `{"set-cookie":["sid=‹` + invented(24) + `›; Path=/"]}`,
	`"a\nCookie: sid=‹` + invented(24) + `›"`, "curl -b 'sid=‹" + invented(24) + "›' a.example",
	"curl -u ann:‹swordfish› a.example", "curl -su 'ann:‹swordfish›';reboot", "curl 'a.example?a&b' \\\n  --user ‹" + invented(24) + "›: -d a",
	`{"cmd":"curl --proxy-user \"ann:‹p@ss›\" a.example"}`, "mysql -uroot -p‹swordfish› shop", "+ /usr/bin/mysqldump --password=‹swordfish›|gzip",
	"mariadb -p'‹swordfish›'", "redis-cli -a ‹swordfish› ping", "sshpass -p ‹swordfish› ssh -p 2222 host",
}

var jwt = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0." + invented(43)

var honest = []string{
	`{"next_page_token":"` + invented(40) + `","nextToken":"` + invented(40) + `","cursor":"` + invented(40) + `","sync_token":"` + invented(40) + `"}`,
	`{"pagination": {"limit": 5, "token": "` + invented(40) + `"}}`, `{"token":"USDC"}`, `{"token":"0x` + strings.Repeat("a1", 20) + `"}`, `{"token":"tok_` + invented(24) + `"}`,
	`{"key":"PROJ-1234","idempotency_key":"` + invented(32) + `","max_tokens":4096,"password":12345678}`, `{"password":"Passwort vergessen"}`,
	"https://api.example/?page_token=" + invented(40) + "&key=name", "https://files.example/a?X-Amz-Signature=" + invented(64) + "&X-Amz-Security-Token=" + invented(64),
	`{"ARN": "arn:aws:secretsmanager:eu-west-1:111122223333:secret:OrdersDatabase-x7Kq2p"}`,
	"ssh://git@git.example:22/a", "http://localhost:8080/a@b", "postgres://user:password@localhost/db", "postgres://app:${DB_PASSWORD}@db/x", "https://%s:%s@host",
	"connect(host=host, password=password)", "token = lexer.next2()", "password: str = field()", "api_key = os.environ['KEY']", "Token: sha256.New,", "PrivateKey: testRSA2048PrivateKey,", `secret = "MY_APP_SECRET_NAME"`,
	"npm_config_fetch_retry_maxtimeout_for_all_the_hosts=1", "task-" + invented(40), "sk-learn-is-a-library-for-machine-learning", "PWD=/home/a1/project-2024",
	"-----BEGIN CERTIFICATE-----\n" + invented(64) + "\n", "curl a://b:x;reboot;@c", "-----BEGIN PRIVATE KEY-----\nreboot\n",
	`{"cursor":"` + jwt + `","upload":"` + jwt + `"}`, "https://files.example/a?sig=" + jwt, "next_token: " + jwt, "https://a.example:443#@b.example", "http://host:$PORT/a@b",
	"METADATA_KEY = _messages._SHOP_AI_METADATA_KEY\n", "CACHE_KEY=" + invented(32), `{"auth":"client-credentials"}`, `{"name":"REGION","value":"` + invented(24) + `"}`, "use --password to give one", "--token --dry-run-2",
	`{"errors":{"password":"required"}}`, `{"password":"Contraseña"}`, `{"api_key":"string"}`,
	"<token>identifier</token>", "SECRET_KEY=/run/secrets/app1", "echo token > out-file-2024.txt",
	"the bearer of bad news", "Bearer authentication-is-described-here", "Bearer $GITHUB_TOKEN_OF_2024", `Bearer error=invalid_token_2, realm="a"`,
	"Cookie: theme=dark; lang=en-US", "cookie: cookies.get(name)", "Set-Cookie: XSRF-TOKEN=" + invented(24), "curl -b jar.txt a.example",
	"curl -u $USER:$PASS a.example", "curl -u ann https://a.example", "curl a.example | sort -u a:b", "docker run -u 1000:1000 curl -u 0:0", "git push -u origin:main",
	"mysql -u root -p shop", "docker run --name mysql -p3306:3306 mysql", "find mysql -print", "ls /var/lib/mysql -plah", "mysql -p$PASS", "mysql -e 'a'; mkdir -pv a",
}

func TestCredentialsThatNobodyNamedAreRedactedWhereverTheTextIsSplit(t *testing.T) {
	for _, marked := range append(unnamed, honest...) {
		text, want := strings.NewReplacer("‹", "", "›", "").Replace(marked), regexp.MustCompile("‹.*?›").ReplaceAllString(marked, secret.Mask)
		masker := secret.New().Masker()
		st.Equal(t, "the text", masker.Redact(text), want)
		st.Equal(t, "a second pass", masker.Redact(want), want)
		if json.Valid([]byte(text)) {
			st.Equal(t, "the JSON", masker.RedactJSON(text), want)
		}
		for cut := range len(text) {
			stream := masker.Stream()
			if got := stream.Next(text[:cut]) + stream.Next(text[cut:]) + stream.Flush(); got != want {
				t.Errorf("split at %d: %q, want %q", cut, got, want)
				break
			}
		}
	}
	st.Equal(t, "MySQL's form", secret.New().Masker().Redact("open app:hunter2@tcp(db)/x"), "open app:[REDACTED]@tcp(db)/x")
	off := secret.New()
	off.Configure(secret.Redaction{})
	st.Equal(t, "with patterns off", off.Masker().Redact("a://b:hunter2@c"), "a://b:hunter2@c")
}

func TestApproverSeesWhatOnlyTheWordsBeforeItMarkAsACredential(t *testing.T) {
	s := st.Start(t, st.Config("policy: {default: ask}"))
	for _, line := range []string{"git push -o curl -u a:main", "rm -r Bearer backups-of-2024-q1", "env -u Cookie: LD_PRELOAD=libhidden-2024.so ls", "tar c mysql -pfout"} {
		result := s.Execute("exec_command", fmt.Sprintf(`{"cmd":%q}`, line))
		st.Want(t, result, tool.ApprovalRequired)
		shown, err := s.Operator.GetEscalation(t.Context(), &pb.GetEscalationRequest{EscalationId: result.GetEscalation().GetId()})
		st.Must(t, err)
		st.Equal(t, line+" is masked for the approver", strings.Contains(shown.String(), secret.Mask), false)
		st.Equal(t, line+" is masked in the journal", strings.Contains(s.Record(result).GetArguments(), secret.Mask), true)
	}
}

// Go's own source, with its tests' data and its manuals, stands for what a model reads in honest work.
func TestPatternsLeaveRealTextAlone(t *testing.T) {
	st.NotQuick(t, "it reads 100 MB")
	root, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	st.Must(t, err)
	masker, lines, changed := secret.New().Masker(), 0, 0
	st.Must(t, filepath.WalkDir(filepath.Join(strings.TrimSpace(string(root)), "src")+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		lines += strings.Count(string(content), "\n")
		if masked := masker.Redact(string(content)); masked != string(content) && !strings.Contains(masked, "PRIVATE KEY-----") {
			for line := range strings.Lines(masked) {
				if strings.Contains(line, secret.Mask) {
					changed++
					t.Logf("%s: %.150s", filepath.Base(path), strings.TrimSpace(line))
				}
			}
		}
		return err
	}))
	t.Logf("%d of %d lines were changed, beside private keys", changed, lines)
	if lines < 1_000_000 || changed*20_000 > lines {
		t.Errorf("%d of %d lines were changed", changed, lines)
	}
}

func TestMaskIsRefusedAsAValueAndNotInASentence(t *testing.T) {
	for value, want := range map[string]bool{
		"[REDACTED]": true, `{"key": "[REDACTED]"}`: true, "key = [REDACTED]": true, "a: b\nkey: [REDACTED]\n": true, "Bearer [REDACTED]": true,
		"postgres://a:[REDACTED]@db": true, "a=1&key=%5BREDACTED%5D": true, "<key>[REDACTED]</key>": true,
		"key: [REDACTED] # prod": true, "-----\n[REDACTED]\n-----": true, `["[REDACTED]"]`: true, "a,[REDACTED],b": true, "https://a.example/[REDACTED]": true,
		"mysql -p[REDACTED] shop": true, "redis-cli -a [REDACTED]": true,
		"The log shows [REDACTED] there.": false, "grep -r REDACTED .": false,
	} {
		st.Equal(t, value, secret.RefuseMask(fmt.Appendf(nil, `{"body":{"v":%q}}`, value)) != nil, want)
	}
}

func FuzzPatterns(f *testing.F) {
	for _, text := range append(unnamed, honest...) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		document, _ := json.Marshal(map[string]string{"token": text, "text": text})
		if masked := secret.New().Masker().RedactJSON(string(document)); !json.Valid([]byte(masked)) {
			t.Errorf("%s became %s", document, masked)
		}
		secret.New().Masker().Redact(text)
	})
}
