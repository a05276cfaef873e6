package sandbox

import (
	"log/slog"
	"os"
	"slices"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withEnvFile(t *testing.T) (o Options, envFile string) {
	o = Options{Settings: Defaults(), Workspace: RealPath(t.TempDir()), Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
	must(t, os.Mkdir(o.Workspace+"/app", 0o755))
	must(t, os.WriteFile(o.Workspace+"/app/.env", []byte("dummy"), 0o644))
	return o, o.Workspace + "/app/.env"
}

func TestFileBeyondTheSurveysLimitIsRememberedUntilItIsGone(t *testing.T) {
	o, envFile := withEnvFile(t)
	hidden := func(limit int) bool {
		s, err := New(o)
		must(t, err)
		found, err := s.survey(o.Workspace, limit)
		must(t, err)
		return slices.Contains(found.credentials, envFile)
	}
	if hidden(1) || !hidden(2) {
		t.Fatal("the file is not in the second folder")
	}
	if !hidden(1) {
		t.Error("a restart forgot the file")
	}
	must(t, os.Remove(envFile))
	if hidden(1) {
		t.Error("a removed file is remembered")
	}
}

func TestListingThatLacksDescriptorsFailsAndIsNotKept(t *testing.T) {
	o, envFile := withEnvFile(t)
	s, err := New(o)
	must(t, err)
	s.fixed()
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	_, failure := s.survey(o.Workspace, maxSurveyed)
	access := s.View(o.Workspace).Access(o.Workspace + "/app/other")
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if failure == nil || access != Hidden {
		t.Errorf("without descriptors: error %v and access %v, want an error and a hidden folder", failure, access)
	}
	if !s.scanOf(o.Workspace).folders[o.Workspace].changed.IsZero() {
		t.Error("the failed listing is cached")
	}
	found, err := s.survey(o.Workspace, maxSurveyed)
	if err != nil || !slices.Contains(found.credentials, envFile) {
		t.Errorf("afterwards: found %v, error %v", found.credentials, err)
	}
}
