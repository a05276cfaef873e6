package shell_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Only a kernel that is older than Landlock's rules for sockets needs the setting.
const withSockets = "sandbox: {unix_sockets: true}"

func TestPythonsForkserverAndManagerWork(t *testing.T) {
	t.Parallel()
	st.Program(t, "python3")
	s := start(t, withSockets)
	write(t, s.Workspace+"/a.py", `import multiprocessing
if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    with context.Pool(1) as pool, context.Manager() as manager:
        print(manager.list(pool.map(abs, [-1, -2])))
`)
	st.Equal(t, "the output", succeed(t, s, "python3 a.py"), "[1, 2]\n")
}

func TestTmuxServerIsReachedByItsOwnSessionOnly(t *testing.T) {
	t.Parallel()
	st.Program(t, "tmux")
	s := start(t, withSockets)
	succeed(t, s, "tmux new -d -s one 'sleep 600' && tmux -S $TMPDIR/direct new -d -s two 'sleep 600'")
	succeed(t, s, "tmux has -t one && tmux -S $TMPDIR/direct has -t two")
	succeed(t, s, "! tmux has -t one", session("other"))
}

func TestHeadlessChromiumRendersAPage(t *testing.T) {
	t.Parallel()
	st.Program(t, "chromium")
	s := start(t, withSockets)
	write(t, s.Workspace+"/a.html", "<script>document.write(6 * 7, ' rendered')</script>")
	page := succeed(t, s, "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --no-proxy-server --dump-dom a.html 2>/dev/null")
	st.Equal(t, "the script ran", strings.Contains(page, "42 rendered"), true)
}

func TestMavenHasARepositoryAndFindsTheProxy(t *testing.T) {
	st.Program(t, "mvn")
	pom := func(name, parent string) string {
		if parent != "" {
			parent = "<parent><groupId>g</groupId><artifactId>" + parent + "</artifactId><version>1</version><relativePath/></parent>"
		}
		return "<project><modelVersion>4.0.0</modelVersion>" + parent + "<groupId>g</groupId><artifactId>" + name + "</artifactId><version>1</version><packaging>pom</packaging></project>"
	}
	mirror := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/g/remote/1/remote-1.pom" {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, pom("remote", "cached"))
	}))
	defer mirror.Close()
	home := t.TempDir()
	t.Setenv("HOME", home)
	write(t, home+"/.m2/repository/g/cached/1/cached-1.pom", pom("cached", ""))
	write(t, home+"/.m2/settings.xml", "<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>"+mirror.URL+"</url></mirror></mirrors></settings>")
	s := start(t, fmt.Sprintf("egress: {allow_internal: [%q]}\nsandbox: {network: {allow: [%[1]q]}}", mirror.Listener.Addr()))
	write(t, s.Workspace+"/pom.xml", pom("mine", "remote"))
	st.Want(t, s.Execute("exec_command", line("mvn -B -Dmaven.wagon.http.ssl.insecure=true -Daether.connector.https.securityMode=insecure validate && ls ~/.m2/repository/g")), tool.OK, "BUILD SUCCESS", "cached\nremote\n")
	st.Equal(t, "the user's repository was written to", exists(home+"/.m2/repository/g/remote"), false)
}
