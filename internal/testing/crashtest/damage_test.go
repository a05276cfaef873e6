package crashtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestDamagedJournalRefusesKeyedWritesUntilTheLossIsAccepted(t *testing.T) {
	for name, damage := range map[string]func(db string) error{
		"none":               func(string) error { return nil },
		"the log is deleted": func(db string) error { return os.Remove(db + "-wal") },
		"the file is empty":  func(db string) error { return os.Truncate(db, 0) },
		"a byte is flipped": func(db string) error {
			log, err := os.ReadFile(db + "-wal")
			if err == nil {
				log[len(log)/2] ^= 1
				err = os.WriteFile(db+"-wal", log, 0o600)
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			h, state := newHarness(t, ""), st.ShortDir(t)
			h.flags = nil // It needs no crash points, and so no binary of its own.
			write := func(s *st.Served, i int) *pb.ToolResult {
				response, err := s.Client.ExecuteTool(t.Context(), st.Request("mcp__test__write", "{}", st.Key(fmt.Sprint(i))))
				st.Must(t, err)
				return response.GetResult()
			}
			s := h.start(state, "")
			for i := range 30 {
				st.Want(t, write(s, i), tool.OK)
			}
			s.Kill()
			st.Must(t, damage(filepath.Join(state, "sidecar.db")))
			for range 2 { // A restart does not make it sound.
				s.Kill()
				s = h.start(state, "")
				for i := range 30 {
					write(s, i)
				}
				st.Equal(t, "effects", len(h.ledger.Effects()), 30)
			}
			if name != "none" {
				st.Want(t, write(s, 30), tool.Refused, "sidecar accept-loss")
				out, err := exec.CommandContext(t.Context(), st.Binary(t), "accept-loss", "--state-dir", state).CombinedOutput()
				st.Must(t, err)
				st.Equal(t, string(out), strings.Contains(string(out), "accepted"), true)
				s.Kill()
				s = h.start(state, "")
			}
			st.Want(t, write(s, 30), tool.OK)
		})
	}
}
