package build

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const maxRequired = 100

// requiredPackage is a package's name, perhaps with a version, in any language's spelling.
var requiredPackage = regexp.MustCompile(`^(@?[A-Za-z0-9][\w./-]*)(?:\[[\w, -]*\])?(?:\s*[@ ]\s*|\s*=\s*"?|\s*)([\^~<>=!]*v?\d[\w.*+<>=!, -]*|latest)?"?$`)

// standardModules print the names of the modules that come with a language. A registry's package of such a
// name is somebody else's.
var standardModules = map[Language]string{
	Python:     `python3 -I -c 'import sys; print(*sys.stdlib_module_names)'`,
	JavaScript: `node -p 'require("module").builtinModules.join(" ")'`,
	TypeScript: `node -p 'require("module").builtinModules.join(" ")'`,
	Rust:       "echo std core alloc",
}

// fetchRequired lists the requirement's dependencies in the scaffold and fetches them, so that the model's
// first turn can use them. If that fails, the scaffold is put back. It gives what to tell the model.
func (j *job) fetchRequired(ctx context.Context) string {
	wanted := j.requiredPackages(ctx)
	if wanted == nil {
		return j.fetchIfChanged(ctx)
	}
	var err error
	if j.need.Language == Go {
		words := wire.Each(wanted, func(p required) string { return text.ShellWord(p.name + "@" + cmp.Or(p.version, "latest")) })
		err = j.download(ctx, "go get "+strings.Join(words, " "))
	} else {
		manifest := j.recipe.manifests[0]
		err = j.root.WriteFile(manifest, []byte(withPackages(j.need.Language, j.recipe.files[manifest], wanted)), 0o644)
	}
	if err == nil {
		err = j.fetch(ctx)
	}
	if err == nil {
		j.tried = j.manifests()
		return "The requirement's dependencies are listed and fetched."
	}
	j.log("The requirement's dependencies could not be fetched.", err.Error())
	_ = j.scaffold() // It worked a moment ago, and the first check would tell.
	return fmt.Sprintf("The requirement's dependencies could not be fetched, so they are not listed. List those that you need. %v\n%s", err, j.fetchIfChanged(ctx))
}

type required struct{ written, name, version string }

func (j *job) requiredPackages(ctx context.Context) (wanted []required) {
	if len(j.need.Dependencies) == 0 || j.need.Language == Bash {
		return nil
	}
	var standard []string
	if line := standardModules[j.need.Language]; line != "" {
		j.succeeds(ctx, line, sandbox.Command{}, func(names string) bool {
			standard = append(standard, strings.Fields(names)...)
			return false
		})
	}
	for _, dependency := range j.need.Dependencies[:min(len(j.need.Dependencies), maxRequired)] {
		match := requiredPackage.FindStringSubmatch(strings.TrimSpace(string(dependency)))
		if match == nil || slices.Contains(standard, match[1]) || strings.EqualFold(match[1], "none") {
			continue
		}
		if host, _, _ := strings.Cut(match[1], "/"); j.need.Language != Go || strings.Contains(host, ".") {
			wanted = append(wanted, required{match[0], match[1], match[2]})
		}
	}
	return wanted
}

// withPackages adds packages to a scaffold's manifest.
func withPackages(language Language, manifest string, wanted []required) string {
	if language == JavaScript || language == TypeScript {
		versions := map[string]string{}
		for _, p := range wanted {
			if !strings.Contains(manifest, fmt.Sprintf("%q: \"^", p.name)) {
				versions[p.name] = cmp.Or(p.version, "*")
			}
		}
		listed, _ := json.Marshal(versions) // It holds only text.
		return strings.Replace(manifest, "\n}", fmt.Sprintf(",\n  \"dependencies\": %s\n}", listed), 1)
	}
	for _, p := range wanted {
		switch {
		case language == Python && pipRequirement.MatchString(p.written):
			manifest += p.written + "\n"
		case language == Python && p.version != "latest":
			manifest += strings.TrimSuffix(p.name+"=="+p.version, "==") + "\n"
		case language == Rust && !strings.Contains(manifest, "\n"+p.name+" ="):
			line := fmt.Sprintf("%s = %q\n", p.name, cmp.Or(strings.TrimSuffix(p.version, "latest"), "*"))
			manifest = strings.Replace(manifest, "[dependencies]\n", "[dependencies]\n"+line, 1)
		}
	}
	return manifest
}
