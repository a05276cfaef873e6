package shell_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestGitWorksAroundHiddenAndReadOnlyFiles(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	workspace := st.ShortDir(t)
	s := start(t, "", st.With(func(o *daemon.Options) {
		o.Workspace, o.StateDir, o.ConfigFile = workspace, workspace+"/.state", workspace+"/sidecar.yaml"
	}))
	outside(t, workspace, "git init -q; mkdir app; echo tracked >.env.test; echo 1 >app/f; git add app .env.test; git commit -qm first; echo secret | tee .env >app/.env")
	succeed(t, s, "echo 2 >>app/f && echo new >new && git add -A && git commit -qam second && git mv app/f f && git stash -u && git stash pop && git commit -qam third && git gc -q")
	st.Equal(t, "what is committed", outside(t, workspace, "git ls-tree -r --name-only HEAD; git show HEAD:.env.test; git log -1 --format=%an; cat .env app/.env"),
		".env.test\nf\nnew\nsidecar.yaml\ntracked\nAda \"L\" B\nsecret\nsecret\n")
	st.Equal(t, "what a command sees", succeed(t, s, "! { echo >>sidecar.yaml || mv sidecar.yaml x || rm -f sidecar.yaml; } 2>/dev/null && ls .state && cat .env"), "sandbox\n")

	outside(t, workspace, "cp sidecar.yaml new.yaml; mv new.yaml sidecar.yaml; echo later >x; mv x .env")
	st.Equal(t, "after an editor's save", succeed(t, s, "! { echo >>sidecar.yaml; } 2>/dev/null && cat .env"), "")
}

func TestCommandCannotUncoverAnEnvFileByTrackingIt(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	for _, format := range []string{"git init -q", "git init -q --object-format=sha256", "git init -q; git config index.version 4"} {
		s := start(t, "")
		outside(t, s.Workspace, format+"; mkdir a; echo secret >a/.env; touch a/.editorconfig a/.ea; git add a/.ed*; git add -N a/.ea")
		succeed(t, s, "git add -f a/.env")
		s.Restart()
		st.Equal(t, "the file", succeed(t, s, "cat a/.env"), "")
		outside(t, s.Workspace, "git add -f a/.env")
		st.Equal(t, "the file that the user tracked", succeed(t, s, "cat a/.env"), "secret\n")
	}
}

func TestWhateverGitWouldRunIsReadOnly(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	s := start(t, "")
	outside(t, s.Workspace, `git init -q --template=; git config core.hooksPath .husky/_; git config include.path ../shared.conf; mkdir -p .husky/_ scripts; touch shared.conf
git init -q nested; rm -r nested/.git/hooks; ln -s ../../scripts nested/.git/hooks; git init -q --bare .git/modules/lib/sub`)
	for _, cmd := range []string{"touch .git/hooks/x", "touch .husky/pre-commit", "echo >shared.conf", "touch scripts/x", "rm nested/.git/hooks", "mv nested other", "echo >>.git/modules/lib/sub/config"} {
		succeed(t, s, "! { "+cmd+"; }")
	}
	st.Want(t, s.Execute("exec_command", line("echo ../evil >.git/commondir")), tool.OK, "removed .git/commondir")
	st.Equal(t, "commondir exists", exists(s.Workspace+"/.git/commondir"), false)
}

func TestLinkedWorktreeCanCommit(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	s, main := start(t, ""), t.TempDir()
	outside(t, main, "git init -q; git commit -q --allow-empty -m first; git worktree add -q -b work "+s.Workspace)
	succeed(t, s, "touch f && git add -A && git commit -qm second && ! touch "+main+"/.git/hooks/x && ! { echo >.git; }")
	st.Equal(t, "the branch", outside(t, main, "git log -1 --format=%s work"), "second\n")
}

func TestGoTestUsesTheUsersModuleCache(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "compiles a project")
	// The user's build cache only saves this test from compiling the standard library.
	cache := strings.TrimSpace(outside(t, ".", "go env GOCACHE"))
	s := start(t, fmt.Sprintf("sandbox: {write: [%q], env: [%q]}", cache, "GOCACHE="+cache))
	version := strings.TrimSpace(outside(t, ".", "go list -m github.com/google/uuid"))
	write(t, s.Workspace+"/go.mod", "module example\ngo 1.22\nrequire "+version)
	write(t, s.Workspace+"/go.sum", content(st.Root()+"/go.sum"))
	write(t, s.Workspace+"/x_test.go", `package x
import ("net/http"; "net/http/httptest"; "testing"; "github.com/google/uuid")
func TestX(t *testing.T) {
	t.TempDir()
	if _, err := http.Get(httptest.NewServer(http.NotFoundHandler()).URL + "/" + uuid.NewString()); err != nil { t.Fatal(err) }
}`)
	st.Want(t, s.Execute("exec_command", line("go test -count=1 -v ./...")), tool.OK, "--- PASS: TestX", "Exit code 0")
}

func TestNpmTestRuns(t *testing.T) {
	t.Parallel()
	st.Program(t, "npm")
	s := start(t, "")
	write(t, s.Workspace+"/package.json", `{"scripts": {"test": "node --test"}}`)
	write(t, s.Workspace+"/a.test.js", `require("node:test")("adds up", () => { require("node:os").networkInterfaces() })`)
	st.Want(t, s.Execute("exec_command", line("npm test")), tool.OK, "adds up", "pass 1", "Exit code 0")
}

func TestPipInstallsFromAnAllowedIndexAndPytestRunsInTheVirtualenv(t *testing.T) {
	t.Parallel()
	packages, _ := filepath.Glob(filepath.Join(filepath.Dir(st.Program(t, "pytest")), "..", "lib", "*", "site-packages"))
	if len(packages) == 0 {
		st.Skip(t, "pytest is not installed in a virtualenv")
	}
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, text := range map[string]string{
		"greet.py": "WORD = 'hello'", "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		"greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "greet-1.0.dist-info/RECORD": "",
	} {
		w, _ := archive.Create(name)
		_, _ = io.WriteString(w, text)
	}
	st.Must(t, archive.Close())
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".whl") {
			_, _ = w.Write(wheel.Bytes())
			return
		}
		_, _ = io.WriteString(w, `<!DOCTYPE html><a href="/greet-1.0-py3-none-any.whl">greet</a>`)
	}))
	defer index.Close()
	s := start(t, fmt.Sprintf("egress: {allow_internal: [%q]}\nsandbox: {read: [%q], network: {allow: [%[1]q]}}", index.Listener.Addr(), packages[0]))
	write(t, s.Workspace+"/test_greet.py", "import multiprocessing, greet\ndef test_word(tmp_path):\n    multiprocessing.Lock()\n    assert greet.WORD == 'hello'\n")
	succeed(t, s, "python3 -m venv .venv && .venv/bin/pip install --index-url "+index.URL+"/simple greet")
	st.Want(t, s.Execute("exec_command", line("echo "+packages[0]+" >$(echo .venv/lib/*/site-packages)/pytest.pth; . .venv/bin/activate; python -m pytest")), tool.OK, "1 passed", "Exit code 0")
}

func TestDevServerIsReachedByItsOwnSessionOnly(t *testing.T) {
	t.Parallel()
	st.Program(t, "curl")
	// With a loopback host allowed, the way to the session's own servers leads through the proxy.
	for _, config := range []string{"", "sandbox: {network: {allow: ['localhost:1']}}"} {
		s := start(t, config)
		write(t, s.Workspace+"/index.html", "the page")
		pid := succeed(t, s, "python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 & echo $!")
		st.Equal(t, "the page", succeed(t, s, "until curl -fs http://localhost:8000/; do sleep 0.05; done"), "the page")
		st.Equal(t, "the page at the address that servers print", succeed(t, s, "curl -fsS http://0.0.0.0:8000/"), "the page")
		succeed(t, s, "! curl -fs http://localhost:8000/", session("other"))
		succeed(t, s, "kill "+pid)
		succeed(t, s, "while curl -fs http://localhost:8000/; do sleep 0.05; done")
	}
}

func TestProxyLetsOnlyAllowedAndGrantedHostsThrough(t *testing.T) {
	t.Parallel()
	st.Program(t, "curl")
	internet := st.NewInternet(t)
	for _, name := range []string{"a.allowed.example", "granted.example"} {
		internet.Serve(name, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Host, r.URL, r.Header["Proxy-Authorization"])
		})
	}
	internet.Name("internal.allowed.example", "127.0.0.1")
	s := start(t, "sandbox: {network: {allow: ['*.allowed.example']}}", internet.Option())
	st.Equal(t, "a plain request", succeed(t, s, "curl -fsS 'http://a.allowed.example/p?q=1;2'"), "a.allowed.example/p?q=1;2 []")
	st.Equal(t, "a tunnel", succeed(t, s, "curl -fsSp http://a.allowed.example/"), "a.allowed.example/ []")
	st.Want(t, s.Execute("exec_command", line("curl -s http://granted.example/ https://second.example/ http://internal.allowed.example/")), tool.OK,
		"refused a connection to granted.example:80", "refused a connection to second.example:443", "address guard refused internal.allowed.example", "with_additional_permissions")
	st.Equal(t, "connections", len(internet.Dialed()), 2)

	arguments := line("curl -fsS http://granted.example/ && echo $http_proxy >proxy",
		args{"sandbox_permissions": "with_additional_permissions", "additional_permissions": args{"network": []any{"granted.example"}}})
	s.Approve(s.Execute("exec_command", arguments))
	st.Want(t, s.Execute("exec_command", arguments), tool.OK, "granted.example/ []", "Exit code 0")
	succeed(t, s, "! curl -fs http://granted.example/ && ! curl -fs -x $(cat proxy) http://granted.example/")
	st.Equal(t, "connections", len(internet.Dialed()), 3)
}

func TestCargoTestRuns(t *testing.T) {
	t.Parallel()
	st.Program(t, "cargo")
	s := start(t, "")
	write(t, s.Workspace+"/Cargo.toml", "[package]\nname = \"x\"\nversion = \"0.1.0\"\nedition = \"2021\"\n")
	write(t, s.Workspace+"/src/lib.rs", "#[test]\nfn works() {}\n")
	st.Want(t, s.Execute("exec_command", line("cargo test --lib")), tool.OK, "1 passed", "Exit code 0")
}
