package build

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

var pipRequirement = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*(\[[\w, .-]*\])?\s*([<>=!~][\w<>=!~.*+, ]*)?(;[^@/]*)?$`)

// fetchLine gives the command that downloads the dependencies without running any of their code, or
// nothing if there are none.
func (j *job) fetchLine(ctx context.Context) (string, error) {
	switch j.need.Language {
	case Go:
		if isFile(j.root, "vendor/modules.txt") {
			return "", nil
		}
		return "go list -mod=mod -buildvcs=false -deps -test ./... >/dev/null", nil
	case Rust:
		return "cargo fetch --offline 2>/dev/null || cargo fetch", nil
	case JavaScript, TypeScript:
		if strings.Contains(strings.ToLower(readText(j.root, "package.json")), `dependencies"`) {
			return "npm install --ignore-scripts --git=false --include=dev --no-audit --no-fund --omit-lockfile-registry-resolved", nil
		}
	case Python:
		var wanted []string
		for line := range strings.Lines(readText(j.root, "requirements.txt")) {
			line, _, _ = strings.Cut(line, "#")
			if line = strings.TrimSpace(line); line != "" && !pipRequirement.MatchString(line) {
				return "", flawf(tool.CodeFetchFailed, "requirements.txt may hold only names and versions, since a path, URL or option could run code: %q", line)
			} else if line != "" {
				wanted = append(wanted, text.ShellWord(line))
			}
		}
		if j.o.RunTests && j.execute(ctx, "", `python3 -c 'import pytest' 2>/dev/null`, sandbox.Command{}, nil) != nil {
			wanted = append(wanted, "pytest")
		}
		if wanted != nil {
			// pyenv's shim would follow pip with a rehash, which fails in the sandbox.
			return `rm -rf .deps && "$(python3 -I -c 'import sys; print(sys.executable)')"` + " -I -m pip install -q --only-binary :all: --target .deps " + strings.Join(wanted, " "), nil
		}
	}
	return "", nil
}

func (j *job) manifests() string {
	var all strings.Builder
	for _, name := range j.recipe.manifests {
		all.WriteString(name + "\n" + readText(j.root, name))
	}
	return all.String()
}

// fetch is the one step of a build that has network.
func (j *job) fetch(ctx context.Context) error {
	if j.need.Language == Python && j.fetched == j.manifests() {
		return nil // pip would install them all anew.
	}
	j.fetched = ""
	line, err := j.fetchLine(ctx)
	if err == nil && line != "" {
		err = j.download(ctx, line)
	}
	if err == nil {
		j.fetched = j.manifests()
	}
	return err
}

// download runs a line that may reach the language's registry.
func (j *job) download(ctx context.Context, line string) error {
	if j.registry == nil {
		j.registry = j.findRegistry(j.need.Language)
		j.reporting.Lock()
		j.passwords = j.registry.passwords
		j.reporting.Unlock()
	}
	return j.execute(ctx, tool.CodeFetchFailed, line, sandbox.Command{Env: j.registry.env, Registries: j.registry.hosts}, nil)
}

// fetchIfChanged lets the model compile against what it has just listed. It gives what to tell it.
func (j *job) fetchIfChanged(ctx context.Context) string {
	if j.manifests() == j.tried {
		return ""
	}
	err := j.fetch(ctx)
	j.tried = j.manifests()
	if problem, ok := errors.AsType[*flaw](err); ok {
		j.log("The dependencies could not be fetched.", problem.message)
		return "The dependencies could not be fetched. " + problem.message
	}
	return ""
}
