package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// servicePatience is how long a web service has to start and answer.
const servicePatience = 30 * time.Second

// A service is a web service that runs on a stage.
type service struct {
	*step
	port int
}

func (s *stage) checkService(ctx context.Context) error {
	// A port that is free on the machine is free in every tier.
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	web := service{port: l.Addr().(*net.TCPAddr).Port}
	l.Close()
	c := s.command()
	if !s.record.Scaffolded && len(s.record.Examples) == 0 {
		c = sandbox.Command{} // The caller's service may keep data beside its code, and there is nothing to hide.
	}
	c.Env, c.Ports = append(c.Env, "PORT="+strconv.Itoa(web.port)), []int{web.port}
	line := s.runCommand(s.dir, s.artifact)
	if web.step, err = s.start(ctx, line, c, nil); err != nil {
		return err
	}
	if problem := web.await(ctx); problem != "" {
		output := web.stop()
		return cmp.Or(ctx.Err(), flawf(tool.CodeServiceFailed, "The service (`%s`) %s.\n%s", line, problem, output))
	}
	defer web.stop()
	s.log("The service answered GET /.", "")
	s.passed("start")
	v, err := judge(s.record.Examples, func(e example) (answer, error) { return web.answer(ctx, e), ctx.Err() }, s.log)
	if err != nil {
		return err
	}
	return s.accept(v)
}

// await says what is wrong, unless the service comes to answer GET /.
func (s service) await(ctx context.Context) (problem string) {
	ctx, cancel := context.WithTimeout(ctx, servicePatience)
	defer cancel()
	for {
		switch status, _, _ := s.send(ctx, example{}); {
		case status >= http.StatusInternalServerError:
			return fmt.Sprintf("answered GET / with %d", status)
		case status > 0:
			return ""
		}
		select {
		case <-s.Gone():
			return fmt.Sprintf("exited with code %d before it answered on the port in $PORT", s.ExitCode())
		case <-ctx.Done():
			return fmt.Sprintf("did not answer GET / on 127.0.0.1 at the port in $PORT within %v", servicePatience)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (s service) answer(ctx context.Context, e example) answer {
	ctx, cancel := context.WithTimeout(ctx, examplePatience)
	defer cancel()
	switch status, body, err := s.send(ctx, e); {
	case err != nil:
		return answer{failure: fmt.Sprintf("The request failed: %v.", err)}
	case status >= http.StatusInternalServerError:
		return answer{output: body, failure: fmt.Sprintf("The status was %d.", status)}
	default:
		return answer{output: body}
	}
}

// send makes a request inside the sandbox's network. It follows no redirect.
func (s service) send(ctx context.Context, e example) (status int, body string, err error) {
	method, target, _ := e.request()
	if path, query, ok := strings.Cut(target, "?"); ok {
		target = path + "?" + egress.EscapeQuery(query)
	}
	request, err := http.NewRequestWithContext(ctx, method, fmt.Sprint("http://127.0.0.1:", s.port, target), strings.NewReader(string(e.Input)))
	if err != nil {
		return 0, "", err
	}
	if json.Valid([]byte(e.Input)) {
		request.Header.Set("Content-Type", "application/json")
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		if conn := s.Dial(ctx, s.port); conn != nil {
			return conn, nil
		}
		return nil, errors.New("nothing listens on the port")
	}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	return response.StatusCode, text.Valid(string(data)), err
}
