package main_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// varying matches the keys whose values differ from run to run.
var varying = regexp.MustCompile(`^(id|.*Id|time|.*Time|duration|sequence|artifactPath|runCommand)$`)

// steady blanks what varies in a reply.
func steady(value any) {
	object, _ := value.(map[string]any)
	for key, field := range object {
		if varying.MatchString(key) {
			object[key] = ""
		} else {
			steady(field)
		}
	}
}

func replies(t *testing.T, text string) (all []map[string]any) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var reply map[string]any
		if err := decoder.Decode(&reply); err != nil {
			t.Fatalf("%v:\n%s", err, text)
		}
		steady(reply)
		all = append(all, reply)
	}
	return all
}

func TestGRPCPageShowsTheRealReplies(t *testing.T) {
	t.Parallel()
	st.Program(t, "shellcheck")
	st.Program(t, "jq")
	page, err := os.ReadFile(filepath.Join(st.Root(), "docs", "grpc.md"))
	st.Must(t, err)
	blocks := map[string]string{}
	for _, match := range regexp.MustCompile("(?ms)^```(sh|json)\n(.*?)^```").FindAllStringSubmatch(string(page), -1) {
		blocks[match[1]] += match[2]
	}
	u := newUser(t, st.ShortDir(t))
	u.serve()
	u.env = append(u.env, "STATE="+u.state, "SIDECAR="+st.Binary(t), "PATH="+filepath.Dir(st.Program(t, "grpcurl"))+":"+os.Getenv("PATH"))
	out := u.expect(u.command("sh", "-ec", `sidecar() { "$SIDECAR" "$@"; }; `+blocks["sh"]), 0, "CALL_STATUS_OK")
	got, shown := replies(t, out), replies(t, blocks["json"])
	if len(got) != len(shown) {
		t.Fatalf("the page shows %d replies, and there are %d:\n%s", len(shown), len(got), out)
	}
	for i := range shown {
		if !reflect.DeepEqual(got[i], shown[i]) {
			t.Errorf("the page shows\n%v\nand the reply is\n%v", shown[i], got[i])
		}
	}
}
