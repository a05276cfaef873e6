package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
)

// Settings is the config's "sandbox" block. A path may start with "~/" or be relative to the workspace.
type Settings struct {
	Mode Tier `yaml:"mode"`
	// Read and Write open further paths. Hide closes paths, and takes wildcards.
	Read  []string `yaml:"read"`
	Write []string `yaml:"write"`
	Hide  []string `yaml:"hide"`
	// Env passes variables on by name or pattern, or sets them as NAME=VALUE.
	Env     []string        `yaml:"env"`
	Network NetworkSettings `yaml:"network"`
	// UnixSockets allows Unix sockets in the full tier also where the kernel cannot tell a command's own
	// from the host's.
	UnixSockets bool `yaml:"unix_sockets"`
	// MaxCommands and MaxProcesses bound what runs at once in a session.
	MaxCommands  int           `yaml:"max_commands"`
	MaxProcesses int           `yaml:"max_processes"`
	MaxLifetime  time.Duration `yaml:"max_lifetime"`
	// MaxMemoryMB bounds the memory of a session's processes. 0 means half of the machine's, or of the container's.
	MaxMemoryMB int64 `yaml:"max_memory_mb"`
	// MaxDiskMB bounds the disk space that one command takes.
	MaxDiskMB int64 `yaml:"max_disk_mb"`
}

// NetworkSettings says what commands may reach.
type NetworkSettings struct {
	Allow egress.Hosts `yaml:"allow"`
	// Ports are the TCP ports that commands may listen on and connect to in the landlock tier.
	Ports []int `yaml:"ports"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{Mode: Auto, MaxCommands: 32, MaxProcesses: 512, MaxLifetime: time.Hour, MaxDiskMB: 16 << 10}
}

func (s Settings) limits() helper.Limits {
	return helper.Limits{Processes: s.MaxProcesses, Lifetime: s.MaxLifetime, Memory: s.MaxMemoryMB << 20}
}

// Validate checks the ranges and patterns.
func (s Settings) Validate() error {
	switch {
	case s.MaxCommands < 1 || s.MaxProcesses < 1:
		return errors.New("max_commands and max_processes must be at least 1")
	case s.MaxMemoryMB < 0 || s.MaxDiskMB < 1 || max(s.MaxMemoryMB, s.MaxDiskMB) > 1<<30:
		return fmt.Errorf("max_memory_mb and max_disk_mb must be from 1 to %d", 1<<30)
	case s.MaxLifetime <= 0:
		return errors.New("max_lifetime must be more than 0s")
	case slices.Contains(slices.Concat(s.Read, s.Write, s.Hide, s.Env), ""):
		return errors.New("read, write, hide and env may not hold an empty entry")
	}
	for _, pattern := range s.Hide {
		if _, err := filepath.Match(pattern, ""); err != nil || strings.Contains(pattern, "**") {
			return fmt.Errorf("hide: %q is not a path with *, ? or [...] in it; a * stands for part of one name", pattern)
		}
	}
	for _, port := range s.Network.Ports {
		if port < 1 || port > 65535 {
			return fmt.Errorf("network.ports: %d is not from 1 to 65535", port)
		}
	}
	return nil
}

// Tier is how commands are confined.
type Tier string

// The tiers.
const (
	// Full is namespaces, Landlock and seccomp.
	Full Tier = "full"
	// Landlock is Landlock and seccomp.
	Landlock Tier = "landlock"
	// None is what is left where neither works. Every command then needs approval.
	None Tier = "none"
	// Off is the operator's choice to run commands unconfined.
	Off Tier = "off"
	// Auto, as a setting, takes the best that works.
	Auto Tier = "auto"
)

// Confines reports whether the tier is a sandbox.
func (t Tier) Confines() bool { return t == Full || t == Landlock }

// UnmarshalText reads a value of sandbox.mode.
func (t *Tier) UnmarshalText(text []byte) error {
	if *t = Tier(text); !t.Confines() && *t != Auto && *t != Off {
		return fmt.Errorf("want auto, full, landlock or off, not %q", text)
	}
	return nil
}
