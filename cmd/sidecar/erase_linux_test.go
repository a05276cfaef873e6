package main_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestErasureThatAFullDiskOrAKillStopsCanBeMadeAgain(t *testing.T) {
	t.Parallel()
	const (
		customer      = "Zelda"
		callers, each = 16, 40
	)
	u := newUser(t, st.ShortDir(t))
	server, ledger := st.TestServer(t)
	config := st.WriteFile(t, "c.yaml", server+"policy: {default: allow}\nlimits: {per_second: unlimited, per_minute: unlimited}")
	s := u.serve("--config", config)
	orderAll := func() {
		var all sync.WaitGroup
		for caller := range callers {
			all.Go(func() {
				for i := range each {
					session := st.In(&pb.Session{Id: fmt.Sprint(caller), Principal: customer})
					response, err := s.Client.ExecuteTool(t.Context(), st.Request("mcp__test__write", fmt.Sprintf(`{"for":"%s %d %d"}`, customer, caller, i), session, st.Key(fmt.Sprint(i))))
					st.Equal(t, "the error", err, nil)
					st.Equal(t, "the status", response.GetResult().GetStatus(), tool.OK)
				}
			})
		}
		all.Wait()
	}
	count := func(request *pb.ListCallsRequest) int {
		request.PageSize = 1000
		list, err := s.Client.ListCalls(t.Context(), request)
		st.Must(t, err)
		return len(list.GetCalls())
	}
	orderAll()

	free := s.FillDisk(t)
	u.expect(u.sidecar("erase", "--principal", customer), 2, "disk")
	st.Equal(t, "calls found on a full disk", count(&pb.ListCallsRequest{Query: customer}), callers*each)
	free()
	st.Equal(t, "records of the erasure that failed", count(&pb.ListCallsRequest{SessionId: "erasures"}), 0)

	erasing := u.sidecar("erase", "--principal", customer)
	st.Must(t, erasing.Start())
	st.Eventually(t, "the erasure is under way", func() bool { return count(&pb.ListCallsRequest{Principal: customer}) < callers*each })
	s.Kill()
	_ = erasing.Wait() // It may have got through.
	s = u.serve("--config", config)
	u.expect(u.sidecar("erase", "--principal", customer), 0)
	files, err := filepath.Glob(filepath.Join(u.state, "sidecar.db*"))
	st.Must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		st.Must(t, err)
		st.Equal(t, file+" names the customer", bytes.Contains(content, []byte(customer)), false)
	}
	orderAll()
	st.Equal(t, "effects", len(ledger.Effects()), callers*each)
}
