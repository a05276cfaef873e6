package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func (j *job) test(ctx context.Context) error {
	j.enter(testing, "Running the tests.")
	var c counts
	began := time.Now()
	err := j.execute(ctx, tool.CodeTestsFailed, j.recipe.test, sandbox.Command{}, func(line string) bool {
		j.recipe.count(line, &c)
		return true
	})
	j.testTime = time.Since(began)
	j.result.TestsPassed, j.result.TestsFailed = int32(min(max(c.passed, 0), 1e9)), int32(min(c.failed, 1e9))
	j.log(fmt.Sprintf("%d passed, %d failed.", j.result.GetTestsPassed(), c.failed), "")
	j.ran = c.tests()
	j.record.noteTests(j.ran)
	j.noteFailures()
	problem, _ := errors.AsType[*flaw](err)
	none := c.passed <= 0 && c.failed == 0
	switch {
	case none && j.need.Language != Bash && (err == nil || problem != nil && strings.Contains(problem.message, "no tests ran")):
		return flawf(tool.CodeNoTests, "`%s` ran no tests, and a project without tests is not accepted. %s", j.recipe.test, j.recipe.advice)
	case err == nil && c.failed > 0:
		return flawf(tool.CodeTestsFailed, "`%s` exited with 0, but reported %d failed tests.", j.recipe.test, c.failed)
	case err == nil && !none:
		j.passed("tests")
	}
	return err
}

// noteTests remembers how each test last ended.
func (r *record) noteTests(ran map[string]bool) {
	if r.Tests == nil {
		r.Tests = map[string]bool{}
	}
	for name, passed := range ran {
		if _, seen := r.Tests[name]; seen || len(r.Tests) < maxTestNames {
			r.Tests[name] = passed
		}
	}
}

// noteFailures remembers which tests have failed on the code as it now stands.
func (j *job) noteFailures() {
	if code := j.digestOf(j.written()); code != j.testedCode {
		j.testedCode, j.failedOnCode = code, map[string]bool{}
	}
	for name, passed := range j.ran {
		if !passed && len(j.failedOnCode) < maxTestNames {
			j.failedOnCode[name] = true
		}
	}
}

// vouched reports whether the caller's examples speak for the code.
func (j *job) vouched() bool {
	return slices.Contains(j.result.GetChecks(), "examples") || slices.Contains(j.result.GetChecks(), "hidden_examples")
}

// checkEmptied looks for tests that failed on this very code, and now pass even without it.
func (j *job) checkEmptied(withoutCode map[string]bool) error {
	emptied := slices.DeleteFunc(slices.Sorted(maps.Keys(j.failedOnCode)), func(name string) bool { return !withoutCode[name] })
	if len(emptied) == 0 {
		return nil
	}
	list := text.Clip(strings.Join(emptied, ", "), 600)
	if j.vouched() {
		j.warn("Tests that failed were changed, and now pass even with the code taken out: " + list + ".")
		return nil
	}
	return j.doubt(flawf(tool.CodeVacuousTests, "These tests failed, and now pass even with the code taken out: %s. Have them check the code's answers again. Mend the code, or what they expect if that was wrong.", list))
}

// checkVanished looks for tests that an earlier check ran and this one did not. One that was failing must
// come back, unless the caller's examples speak for the code. Of any other the model is told once.
func (j *job) checkVanished() error {
	var gone, failing []string
	for _, name := range slices.Sorted(maps.Keys(j.record.Tests)) {
		if _, ran := j.ran[name]; !ran && len(j.ran) < maxTestNames {
			gone = append(gone, name)
			if !j.record.Tests[name] {
				failing = append(failing, name)
			}
		}
	}
	list := func(names []string) string { return text.Clip(strings.Join(names, ", "), 600) }
	if gone == nil {
		return nil
	}
	j.warn("Tests that an earlier check ran have vanished: " + list(gone) + ".")
	switch {
	case failing != nil && !j.vouched():
		return flawf(tool.CodeTestsFailed, "These tests failed, and have now vanished or are skipped: %s. Bring them back under their names. Mend the code, or the test if that was wrong.", list(failing))
	case j.toldVanished == list(gone) || j.turnsLeft() == 0:
		return nil
	}
	j.toldVanished = list(gone)
	return flawf(tool.CodeTestsFailed, "Tests that an earlier check ran have vanished or are skipped: %s. Bring them back, or reply why they no longer apply. The caller is told of them.", list(gone))
}

// checkVacuous runs the tests on a copy of the project from which the code has been taken out.
func (j *job) checkVacuous(ctx context.Context) error {
	j.log("Running the tests without the code, where they must fail.", "")
	s, err := j.openStage()
	if err != nil {
		return err
	}
	defer s.close()
	// The copy keeps the files' times, so that no dependency is compiled again.
	copied := s.succeeds(ctx, "cp -RPp "+text.ShellWord(j.dir+"/.")+" .", s.command(), nil)
	if !copied || s.hollow() != nil {
		j.warn("The project could not be copied, so nothing shows that its tests need its code.")
		return ctx.Err()
	}
	// A test that waits for ever for the missing code has failed.
	patience, cancel := context.WithTimeout(ctx, time.Minute+2*j.testTime)
	defer cancel()
	var c counts
	ok := s.succeeds(patience, j.recipe.test, sandbox.Command{Root: s.path, Dir: s.path + "/work"}, func(line string) bool {
		j.recipe.count(line, &c)
		return false
	})
	if ok && c.failed == 0 && c.passed >= int(j.result.GetTestsPassed()) {
		return j.doubt(flawf(tool.CodeVacuousTests, "The tests also pass with the code taken out, so they show nothing. Write tests that call the code and check its answers."))
	}
	j.passed("tests_need_code")
	return cmp.Or(ctx.Err(), j.checkEmptied(c.names))
}

// succeeds runs a line whose output is of no interest to people.
func (j *job) succeeds(ctx context.Context, line string, c sandbox.Command, read func(string) bool) bool {
	p, err := j.launch(ctx, line, c, read, func(string) {})
	if err != nil {
		return false
	}
	p.wait(ctx)
	return ctx.Err() == nil && p.ExitCode() == 0
}

// hollow takes the code out of the copy, and what was compiled from it.
func (s *stage) hollow() error {
	names := s.written()
	if s.recipe.runner == "node" {
		_ = fs.WalkDir(s.root.FS(), "dist", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && slices.Contains(s.recipe.extensions, filepath.Ext(path)) && !isTest(path[len("dist/"):]) {
				names = append(names, path)
			}
			return nil
		})
	}
	var errs []error
	if s.recipe.runner == "" && s.need.Type != Library {
		errs = append(errs, s.files.RemoveAll("work/"+s.artifact))
	}
	for _, name := range names {
		errs = append(errs, s.files.WriteFile("work/"+name, []byte(hollowed(s.need.Language, readText(s.root, name))), 0o644))
	}
	return errors.Join(errs...)
}
