package rules_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// list reads rules such as "open /w, hide /w/.env". Further paths are the links on the way.
func list(text string) (rs rules.List) {
	effects := map[string]rules.Effect{"hide": rules.Hide, "protect": rules.Protect, "toolchain": rules.Toolchain, "show": rules.Show, "open": rules.Open}
	for rule := range strings.SplitSeq(text, ",") {
		words := strings.Fields(rule)
		rs = append(rs, rules.Rule{Effect: effects[words[0]], Path: words[1], Via: words[2:]})
	}
	return rs.Sorted()
}

// disk holds these files and the folders above them.
type disk []string

func (d disk) Exists(path string) bool {
	return slices.ContainsFunc(d, func(file string) bool { return rules.Within(path, file) })
}

func (d disk) MayExist(path string) bool { return d.Exists(path) || rules.Within("/w/barred", path) }

func (d disk) Entries(dir string) (names []string) {
	for _, file := range d {
		if rest, ok := strings.CutPrefix(file, dir+"/"); ok {
			names = append(names, strings.Split(rest, "/")[0])
		}
	}
	return slices.Compact(names)
}

func TestAccessFollowsTheRulesFromTheOutsideIn(t *testing.T) {
	for _, c := range []struct {
		rules, path string
		want        rules.Access
	}{
		{"open /w", "/w/a", rules.Writable},
		{"open /w", "/work", rules.Outside},
		{"show /", "/a", rules.ReadOnly},
		{"hide /w/a, open /w", "/w/a/b", rules.Hidden},
		{"open /w, protect /w/a", "/w/a/b", rules.ReadOnly},
		{"protect /a", "/a", rules.Outside},
		{"hide /a, protect /a/b", "/a/b", rules.Hidden},
		{"hide /a, toolchain /a/b", "/a/b", rules.Hidden},
		{"hide /a, show /a/b", "/a/b", rules.ReadOnly},
		{"open /w, show /w/a", "/w/a", rules.Writable},
		{"hide /a, open /a", "/a", rules.Writable},
		{"open /a, hide /a", "/a", rules.Hidden},
	} {
		if got := list(c.rules).At(c.path); got != c.want {
			t.Errorf("%s at %s: %v, want %v", c.rules, c.path, got, c.want)
		}
	}
}

func TestConfinementEnforcesTheRules(t *testing.T) {
	files := disk{"/w/a/.env", "/w/f", "/d/key", "/d/page", "/tmp/x/w/f"}
	kinds := map[helper.Kind]string{helper.Empty: "empty", helper.Folder: "folder", helper.List: "list", helper.Read: "read", helper.Write: "write"}
	for _, c := range []struct {
		isolated            bool
		rules, mounts, pins string
	}{
		{true, "open /w, hide /w/a/.env", "write /w, write /tmp, empty /w/a/.env", "/w/a"},
		{true, "open /w, protect /w/f /w/link", "write /w, write /tmp, read /w/f", "/w/link"},
		{true, "open /w, hide /w/missing, hide /d/key", "write /w, write /tmp", ""},
		{true, "open /w, hide /w/barred/.env", "write /w, write /tmp, empty /w/barred/.env", "/w/barred"},
		{true, "open /tmp/x/w", "write /tmp, folder /tmp/x, write /tmp/x/w", ""},
		{true, "show /tmp", "read /tmp, write /session", ""},
		{false, "open /w, hide /w/a/.env", "write /w, write /session", ""},
		{false, "show /d, hide /d/key", "list /d, read /d/page, write /session", ""},
	} {
		confinement, _ := list(c.rules).Confinement(files, c.isolated, "/session", nil)
		var mounts []string
		for _, m := range confinement.Mounts {
			if m.Kind != helper.Devices {
				mounts = append(mounts, kinds[m.Kind]+" "+m.Path)
			}
		}
		if got, pins := strings.Join(mounts, ", "), strings.Join(confinement.Pins, " "); got != c.mounts || pins != c.pins {
			t.Errorf("%s: mounts %q and pins %q, want %q and %q", c.rules, got, pins, c.mounts, c.pins)
		}
	}
}

func TestWritableFolderThatBarsTheWayIsHidden(t *testing.T) {
	barred := func(path string) string {
		if rules.Within("/w/a", path) {
			return "/w/a"
		}
		return path
	}
	for text, want := range map[string]rules.Access{
		"open /w, hide /w/a/b/.env":               rules.Hidden,
		"open /w, protect /w/a/config":            rules.Hidden,
		"open /w, hide /w/b/.env":                 rules.Writable,
		"open /w, hide /w/a/.env, open /w/a/.env": rules.Writable,
		"show /w, hide /w/a/.env":                 rules.ReadOnly,
	} {
		if got := list(text).Sealed(barred).At("/w/a"); got != want {
			t.Errorf("%s: %v, want %v", text, got, want)
		}
	}
}

func TestNamesThatAreProtectedByCustom(t *testing.T) {
	for name, want := range map[string]bool{".env": true, ".ENV.local": true, ".env.example": false, ".envrc": false, "prod.env": true,
		"example.env": false, "prod.sample.env": false, ".npmrc": true, "id_rsa": true, "id_rsa.pub": false, "env.go": false,
		".env-prod": true, ".env_example": false, ".env~": true, "prod.env.bak": true, "id_rsa.old": true, "a.ppk": true, ".environment": false,
		"/w/.kube/config": true, ".kube/config.bak": true, "a/config": false, ".docker/config.json": true, "config.json": false, "a.kubeconfig": true,
		"terraform.tfstate": true, "a/prod.tfstate.backup": true, "terraform.tfstate.1712345678.backup": true, "main.tf": false, "tfstate.go": false} {
		if rules.IsCredential(name) != want {
			t.Errorf("IsCredential(%q) is not %v", name, want)
		}
	}
	for path, want := range map[string]bool{
		"/.git": true, "/a/.GIT/hooks/x": true, "/.git/modules/a/b/config": true, "/.git/worktrees/a/commondir": true,
		"/.git/refs/heads/config": false, "/.git/HEAD": false, "/.github/config": false,
	} {
		if rules.RunsGit(path) != want {
			t.Errorf("RunsGit(%q) is not %v", path, want)
		}
	}
	for path, want := range map[string]bool{
		"/.mcp.json": true, "/a/.envrc": true, "/.VSCode/tasks.json": true, "/.claude/hooks/a.sh": true, "/.idea/watcherTasks.xml": true, "/a.code-workspace": true,
		"/.roo/mcp.json": true, "/.github/hooks/a.json": true, "/.devcontainer/a/devcontainer.json": true, "/.github/workflows/a.yml": false,
		"/.vscode": false, "/.vscode/extensions.json": false, "/tasks.json": false, "/.claude/hooks.md": false,
	} {
		if rules.RunsOnOpen(path) != want {
			t.Errorf("RunsOnOpen(%q) is not %v", path, want)
		}
	}
}

func TestOnlyHarmlessSettingsEnterGitsConfig(t *testing.T) {
	config := []rules.Setting{{Key: "remote.origin.url", Value: "u"}, {Key: "core.hookspath", Value: "h"}, {Key: "branch.a.mergeoptions", Value: "-n"}}
	for setting, want := range map[[2]string]bool{
		{"branch.v1.2.merge", "refs/heads/b"}: true, {"branch.b.remote", "origin"}: true, {"branch.b.remote", "."}: true, {"branch.b.mergeoptions", "-n"}: true,
		{"submodule.a.url", "https://example.com/a"}: true, {"submodule.a.url", "git@example.com:a/b"}: true, {"submodule.a.url", "../a"}: true,
		{"branch.b.remote", "./other"}: false, {"branch.b.mergeoptions", "-s x"}: false, {"submodule.a.update", "!x"}: false,
		{"submodule.a.url", "ext::x"}: false, {"submodule.a.url", "helper://a"}: false, {"submodule.a.url", "ssh://-oX/a"}: false, {"submodule.a.url", "-u"}: false,
		{"core.fsmonitor", "x"}: false, {"alias.x", "y"}: false, {"remote.origin.url", "v"}: false, {"includeif.a.path", "x"}: false, {"user.a.name", "x"}: false,
	} {
		allowed, refused := rules.GitChanges(config, append(slices.Clone(config), rules.Setting{Key: setting[0], Value: setting[1]}))
		if len(allowed)+len(refused) != 1 || len(allowed) == 1 != want {
			t.Errorf("%v: allowed %v and refused %v", setting, allowed, refused)
		}
	}
	if got := fmt.Sprint(rules.GitChanges(config, nil)); got != "[{branch.a.mergeoptions []}] [remote.origin.url core.hookspath]" {
		t.Errorf("removing all: %s", got)
	}
}

func TestIndexIsReadAsGitWroteIt(t *testing.T) {
	for _, version := range []string{"2", "3", "4"} {
		dir := t.TempDir()
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", "git init -q --object-format=sha1; mkdir a; echo x >a/.env; touch a/.e a/.ea; git add -f a/.e a/.env; git add -N a/.ea;"+
			"git update-index --index-version "+version+"; git hash-object a/.env")
		cmd.Dir = dir
		want, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		index, _ := os.ReadFile(filepath.Join(dir, ".git", "index"))
		if got := fmt.Sprintf("%x\n", rules.ReadIndex(index, rules.IsCredential)[0].ID); got != string(want) {
			t.Errorf("version %s: %s, want %s", version, got, want)
		}
		for end := range index {
			if len(rules.ReadIndex(index[:end], func(name string) bool { return name == "missing" })) > 0 {
				t.Errorf("version %s cut at %d holds a file that was never added", version, end)
			}
		}
	}
}
