package build

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// A record is what outlasts a run of a build. It is kept where the build's model cannot reach it.
type record struct {
	ID          string      `json:"id"`
	Principal   string      `json:"principal"`
	Session     string      `json:"session,omitempty"`
	Requirement requirement `json:"requirement"`
	// Words is the description as the caller gave it.
	Words    string        `json:"words,omitempty"`
	Examples []keptExample `json:"examples,omitempty"`
	// Tests has every test that a check has run, with whether it passed the last time.
	Tests map[string]bool `json:"tests,omitempty"`
	// Finished is when the build last succeeded.
	Finished time.Time `json:"finished,omitzero"`
	// Scaffolded is false for a copy of the caller's project.
	Scaffolded bool `json:"scaffolded"`
	// Approved is what the operator has seen of this build, and Pending what waits for them.
	Approved *registration `json:"approved,omitempty"`
	Pending  *pending      `json:"pending,omitempty"`
}

var idPattern = regexp.MustCompile(`^build-[a-z2-7]{16}$`)

func newID() string { return "build-" + strings.ToLower(rand.Text()[:16]) }

// folder is where a build's files are. Nothing but its id goes into the path.
func (b *Builder) folder(id string) string { return filepath.Join(b.o.BuildDir, id) }

func (b *Builder) readRecord(id string, call *tool.Call) (*record, error) {
	r := new(record)
	if idPattern.MatchString(id) {
		data, _ := os.ReadFile(filepath.Join(b.o.Dir, id+".json"))
		if json.Unmarshal(data, r) == nil && r.Principal == call.Session.Principal {
			return r, nil
		}
	}
	return nil, tool.Answerf(tool.ResourceNotFound, tool.CodeBuildNotFound, "no build has the id %q; use the build_id of an earlier result", text.Clip(id, 100))
}

// records gives whose each build is, and when it finished.
func (b *Builder) records() (all []record) {
	entries, _ := os.ReadDir(b.o.Dir) // There is none before the first build.
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), ".json")
		if !ok {
			continue
		}
		var r record
		if data, _ := os.ReadFile(filepath.Join(b.o.Dir, entry.Name())); json.Unmarshal(data, &r) == nil {
			all = append(all, record{ID: id, Principal: r.Principal, Session: r.Session, Finished: r.Finished})
		}
	}
	return all
}

func (b *Builder) saveRecord(r *record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return b.save(r.ID+".json", data)
}

func (b *Builder) save(name string, data []byte) error {
	path := filepath.Join(b.o.Dir, name)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
