package repocheck

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/app/cli/policytest"
	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// pages gives the text of each page of the manual, by path.
func pages(t *testing.T) map[string]string {
	all := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(st.Root(), pattern))
		st.Must(t, err)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			st.Must(t, err)
			all[path] = string(data)
		}
	}
	return all
}

func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	all := pages(t)
	for path, page := range all {
		prose := regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(page, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(prose, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			heading := regexp.MustCompile("(?mi)^#+ `?" + strings.ReplaceAll(link[2], "-", `\W+`) + "`?$")
			if _, err := os.Stat(target); err != nil || link[2] != "" && !heading.MatchString(all[target]) {
				t.Errorf("%s: %s leads nowhere", filepath.Base(path), link[0])
			}
		}
	}
}

func TestYAMLInTheManualLoads(t *testing.T) {
	t.Setenv("PGPASSWORD", "example")
	for path, page := range pages(t) {
		for _, block := range blocks(page, "yaml") {
			var err error
			if strings.Contains(block, "\ntests:") {
				_, err = document.Decode(path, []byte(block), &policytest.File{})
			} else {
				_, _, err = config.Load(st.WriteFile(t, "example.yaml", block))
			}
			if err != nil {
				t.Errorf("%s: %v\n%s", filepath.Base(path), err, block)
			}
		}
	}
}

// keysOf lists the names of a schema's properties, at any depth.
func keysOf(schema any) (keys []string) {
	object, _ := schema.(map[string]any)
	properties, _ := object["properties"].(map[string]any)
	keys = slices.Collect(maps.Keys(properties))
	list, _ := schema.([]any)
	for _, part := range slices.AppendSeq(list, maps.Values(object)) {
		keys = append(keys, keysOf(part)...)
	}
	return keys
}

func TestConfigurationPageNamesEveryKey(t *testing.T) {
	page := pages(t)[filepath.Join(st.Root(), "docs", "configuration.md")]
	var schema any
	st.Must(t, json.Unmarshal(config.Schema, &schema))
	keys := keysOf(schema)
	st.Equal(t, "nested keys are found", slices.Contains(keys, "in_flight_mb"), true)
	for _, key := range keys {
		if !strings.Contains(page, "`"+key+"`") {
			t.Errorf("docs/configuration.md lacks the key %s", key)
		}
	}
}

func TestQuickStartWorks(t *testing.T) {
	readme := pages(t)[filepath.Join(st.Root(), "README.md")]
	st.Program(t, "grpcurl")
	example, err := os.ReadFile(filepath.Join(st.Root(), "examples/go/main.go"))
	st.Must(t, err)
	st.Equal(t, "the Go lines are the example's", strings.Contains(string(example), blocks(readme, "go")[0]), true)
	state := st.ShortDir(t)
	serve := exec.Command(st.Binary(t), "serve", "--state-dir", state, "--workspace", st.Root()) //nolint:noctx // Serve stops it.
	st.Serve(t, serve, state)
	_, commands, _ := strings.Cut(blocks(readme, "sh")[0], "\n") // The first line builds the binary.
	shell := exec.CommandContext(t.Context(), "sh", "-c", strings.ReplaceAll(commands, "bin/sidecar", `"$SIDECAR"`))
	shell.Env = append(os.Environ(), "SIDECAR_STATE_DIR="+state, "SIDECAR="+st.Binary(t))
	out, err := shell.CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?s)# toolsidecar.*"repairs".*"bash".*exec_command.* ok .* refused `).Match(out) {
		t.Errorf("%v\n%s", err, out)
	}
}
