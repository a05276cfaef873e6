package console_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// chromium is a headless Chromium that takes the DevTools protocol on a pipe. It serves one test at a time.
type chromium struct {
	cmd     *exec.Cmd
	dir     string
	log     strings.Builder
	in, out *os.File
	replies *json.Decoder
	id      int
}

// idle holds those that a test is done with, since a start costs more than most tests.
var idle = make(chan *chromium, 64)

func TestMain(m *testing.M) {
	m.Run()
	for len(idle) > 0 {
		(<-idle).close()
	}
}

// browser is a tab in a context of its own, which shares no storage with another.
type browser struct {
	*chromium
	t                *testing.T
	context, session string
}

// nulToSpace lets a JSON decoder read messages that end in a zero byte.
type nulToSpace struct{ *os.File }

func (r nulToSpace) Read(p []byte) (int, error) {
	n, err := r.File.Read(p)
	for i, c := range p[:n] {
		if c == 0 {
			p[i] = ' '
		}
	}
	return n, err
}

type params = map[string]any

func startChromium(t *testing.T, flags []string) *chromium {
	t.Helper()
	program := st.Program(t, "chromium")
	dir, err := os.MkdirTemp("", "chromium") //nolint:usetesting // It outlives the test.
	st.Must(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir=" + dir,
	}
	args = append(args, flags...)
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root otherwise.
	}
	cmd := exec.Command(program, args...) //nolint:noctx // It is closed in good order below.
	theirIn, in, err := os.Pipe()
	st.Must(t, err)
	out, theirOut, err := os.Pipe()
	st.Must(t, err)
	c := &chromium{cmd: cmd, dir: dir, in: in, out: out, replies: json.NewDecoder(nulToSpace{out})}
	cmd.ExtraFiles, cmd.Stderr, cmd.WaitDelay = []*os.File{theirIn, theirOut}, &c.log, time.Second
	st.Must(t, cmd.Start())
	theirIn.Close()
	theirOut.Close()
	return c
}

func (c *chromium) close() {
	fmt.Fprint(c.in, `{"id":0,"method":"Browser.close"}`+"\x00")
	defer time.AfterFunc(10*time.Second, func() { _ = c.cmd.Process.Kill() }).Stop()
	_ = c.cmd.Wait() // Its state stays in cmd.
	c.in.Close()
	c.out.Close()
	_ = os.RemoveAll(c.dir)
}

// openBrowser logs a new browser in. An uncaught exception or a breach of the CSP fails the test.
func openBrowser(t *testing.T, s *st.Sidecar, flags ...string) *browser {
	t.Helper()
	b := &browser{t: t}
	if flags == nil {
		select {
		case b.chromium = <-idle:
		default:
		}
	}
	if b.chromium == nil {
		b.chromium = startChromium(t, flags)
	}
	t.Cleanup(func() {
		if flags == nil && !t.Failed() {
			idle <- b.chromium
			return
		}
		b.close()
		if t.Failed() {
			t.Logf("Chromium: %v\n%s", b.cmd.ProcessState, &b.log)
		}
	})
	b.context = b.send("Target.createBrowserContext", nil).BrowserContextID
	t.Cleanup(func() {
		b.session = ""
		b.send("Target.disposeBrowserContext", params{"browserContextId": b.context})
	})
	target := b.send("Target.createTarget", params{"url": "about:blank", "browserContextId": b.context})
	b.session = b.send("Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}).SessionID
	b.send("Runtime.enable", nil)
	b.send("Log.enable", nil)
	b.send("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	b.screen(1000, 1400, "light")
	b.visit(link(t, s))
	b.waitText("Waiting for approval")
	return b
}

type answer struct {
	BrowserContextID, TargetID, SessionID string
	Data                                  []byte
	Result                                struct{ Value any }
	ExceptionDetails                      any
}

func (b *browser) send(method string, p params) answer {
	b.t.Helper()
	a, refusal := b.try(method, p)
	if refusal != nil {
		b.t.Fatalf("%s %v: %s", method, p, refusal)
	}
	return a
}

// try is send for a command that Chromium may refuse.
func (b *browser) try(method string, p params) (_ answer, refusal json.RawMessage) {
	b.t.Helper()
	b.id++
	request, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{b.id, method, p, b.session})
	st.Must(b.t, err)
	_, err = b.in.Write(append(request, 0))
	st.Must(b.t, err)
	st.Must(b.t, b.out.SetReadDeadline(time.Now().Add(st.Patience)))
	for {
		var m struct {
			ID            int
			Method        string
			Params, Error json.RawMessage
			Result        answer
		}
		st.Must(b.t, b.replies.Decode(&m))
		switch {
		case m.Method == "Runtime.exceptionThrown", m.Method == "Log.entryAdded" && strings.Contains(string(m.Params), `"source":"security"`):
			b.t.Fatalf("the page reported: %s", m.Params)
		case m.ID != b.id:
		case m.Result.ExceptionDetails != nil:
			b.t.Fatalf("%s %v: %v", method, p, m.Result.ExceptionDetails)
		default:
			return m.Result, m.Error
		}
	}
}

func (b *browser) visit(url string) { b.send("Page.navigate", params{"url": url}) }

func (b *browser) eval(format string, args ...any) any {
	b.t.Helper()
	return b.send("Runtime.evaluate", params{"expression": fmt.Sprintf(format, args...), "returnByValue": true, "awaitPromise": true}).Result.Value
}

// waitUntil waits until an expression is true. Chromium refuses to evaluate it while a tab is between two documents.
func (b *browser) waitUntil(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	st.Eventually(b.t, expression, func() bool {
		a, refusal := b.try("Runtime.evaluate", params{"expression": expression, "returnByValue": true})
		return refusal == nil && a.Result.Value == true
	})
}

// waitText waits until each of the texts is on show.
func (b *browser) waitText(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.waitUntil(`document.body?.innerText.includes(%q)`, text)
	}
}

// place waits for an element, and returns its middle in the viewport.
func (b *browser) place(selector string) [2]float64 {
	b.t.Helper()
	b.waitUntil(`!!document.querySelector(%q)`, selector)
	at := b.eval(`(r => [r.x + r.width / 2, r.y + r.height / 2])(document.querySelector(%q).getBoundingClientRect())`, selector).([]any)
	return [2]float64{at[0].(float64), at[1].(float64)}
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.place(selector)
	b.eval(`document.querySelector(%q).scrollIntoView({block: "center"})`, selector)
	at := b.place(selector)
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		b.send("Input.dispatchMouseEvent", params{"type": event, "x": at[0], "y": at[1], "button": "left", "clickCount": 1})
	}
}

func (b *browser) write(text string) { b.send("Input.insertText", params{"text": text}) }

// fill replaces the text of a field.
func (b *browser) fill(selector, text string) {
	b.click(selector)
	b.eval(`document.activeElement.select()`)
	b.press("Backspace")
	b.write(text)
}

func (b *browser) count(selector string) int {
	return int(b.eval(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).length`, selector).(float64))
}

func (b *browser) press(keys ...string) {
	for _, key := range keys {
		code := map[string]int{"Tab": 9, "Enter": 13, "ArrowDown": 40, "Backspace": 8}[key]
		b.send("Input.dispatchKeyEvent", params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": map[string]string{"Enter": "\r"}[key]})
		b.send("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key, "windowsVirtualKeyCode": code})
	}
}

// tabTo presses Tab until the focus is on the element.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	b.place(selector)
	for range 50 {
		if b.press("Tab"); b.eval(`document.activeElement.matches(%q)`, selector) == true {
			return
		}
	}
	b.t.Fatalf("Tab does not reach %s", selector)
}

func (b *browser) screen(width, height int, scheme string) {
	b.send("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.send("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}})
}

// look checks that the page fits each screen and follows its colours. It saves screenshots in the
// folder $CONSOLE_SCREENSHOTS, if that is set.
func (b *browser) look(page string) {
	b.t.Helper()
	b.eval(`document.querySelector("#workspace").style.visibility = "hidden"`) // A test's folder has no place in a screenshot.
	backgrounds := map[any]bool{}
	for _, s := range []struct {
		name, scheme string
		width        int
	}{{"narrow", "light", 360}, {"dark", "dark", 1000}, {"light", "light", 1000}} {
		b.screen(s.width, 300, s.scheme)
		st.Equal(b.t, page+" "+s.name+" scrolls sideways", b.eval(`document.documentElement.scrollWidth > innerWidth`), false)
		backgrounds[b.eval(`getComputedStyle(document.documentElement).backgroundColor`)] = true
		if dir := os.Getenv("CONSOLE_SCREENSHOTS"); dir != "" {
			b.screen(s.width, int(b.eval(`document.documentElement.scrollHeight`).(float64))-40, s.scheme)
			b.eval(`scrollTo(0, 0)`)
			st.Must(b.t, os.WriteFile(filepath.Join(dir, page+"-"+s.name+".png"), b.send("Page.captureScreenshot", nil).Data, 0o600))
		}
	}
	st.Equal(b.t, "the number of backgrounds", len(backgrounds), 2)
	b.screen(1000, 1400, "light")
}
