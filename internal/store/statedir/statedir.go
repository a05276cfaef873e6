// Package statedir locates and lays out the folder in which a sidecar keeps its state, so that the
// server, its subcommands and its clients agree on it.
package statedir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// The files of a state folder.
const (
	AgentToken    = "agent.token"
	OperatorToken = "operator.token"
	// AddressFile holds the address of the socket while a sidecar runs.
	AddressFile = "address"
	// ConfigFile holds the path of the last config that had MCP servers, and Logins is the folder of their tokens.
	ConfigFile = "config-path"
	Logins     = "logins"
	// Functions holds the names of the functions that agents offered in the last run that had any.
	Functions  = "functions"
	socketFile = "sidecar.sock"
	lockFile   = "sidecar.lock"
)

// maxSocketPath is the longest socket path that both Linux and macOS take.
const maxSocketPath = 103

// ErrTaken means that a process holds the state folder.
var ErrTaken = errors.New("another sidecar is already running")

// Dir is the absolute path of a state folder.
type Dir string

// Find returns the state folder: the one named, else $SIDECAR_STATE_DIR, else the workspace's own.
// An empty workspace is the current folder.
func Find(named, workspace string) (Dir, error) {
	if named == "" {
		named = os.Getenv("SIDECAR_STATE_DIR")
	}
	if named != "" {
		path, err := filepath.Abs(named)
		return Dir(path), err
	}
	workspace, err := Workspace(workspace)
	if err != nil {
		return "", err
	}
	base, err := Base()
	if err != nil {
		return "", err
	}
	return Dir(filepath.Join(base, shortHash(workspace))), nil
}

// Base is the folder that holds each workspace's default state folder.
func Base() (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("there is no default state folder (%w); pass --state-dir", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(base, "toolsidecar"), nil
}

// Workspace returns the absolute path of a workspace folder, with no symbolic link in it.
func Workspace(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fmt.Errorf("workspace: %w", err)
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a folder", path)
	}
	return path, nil
}

func shortHash(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:8])
}

// Path joins names to the folder.
func (d Dir) Path(names ...string) string {
	return filepath.Join(append([]string{string(d)}, names...)...)
}

// Lock creates the folder and takes it for this process, until unlock is called or the process ends.
func (d Dir) Lock() (unlock func() error, _ error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("state folder: %w", err)
	}
	// A volume that somebody else owns keeps its mode; the files in it are private all the same.
	if err := os.Chmod(string(d), 0o700); err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("state folder: %w", err)
	}
	f, err := os.OpenFile(d.Path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("state folder: %w", err)
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		f.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("lock the state folder %s: %w", d, err)
		}
		pid, _ := os.ReadFile(d.Path(lockFile))
		return nil, fmt.Errorf("%w (pid %s) on the state folder %s; use it, stop it, or pass another --state-dir", ErrTaken, pid, d)
	}
	// The pid serves only the message above, so a full disk need not stop the start.
	_ = f.Truncate(0)
	_, _ = f.WriteString(strconv.Itoa(os.Getpid()))
	// Closing alone would leave the lock with a child that is between its fork and its exec.
	return func() error { return errors.Join(syscall.Flock(int(f.Fd()), syscall.LOCK_UN), f.Close()) }, nil
}

// Socket returns where the sidecar listens: in the folder or, if that path is too long for a socket,
// in a private folder under /tmp.
func (d Dir) Socket() (string, error) {
	if path := d.Path(socketFile); len(path) <= maxSocketPath {
		return path, nil
	}
	dir := SocketFallback()
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("the path of %s is too long for a Unix socket, and the fallback failed: %w", d, err)
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Getuid() || info.Mode() != fs.ModeDir|0o700 {
		return "", fmt.Errorf("the path of %s is too long for a Unix socket, and the fallback %s is not a private folder of this user; pass a shorter --state-dir", d, dir)
	}
	return filepath.Join(dir, shortHash(string(d))+".sock"), nil
}

// SocketFallback is the folder for sockets whose state folder has too long a path.
func SocketFallback() string { return "/tmp/toolsidecar-" + strconv.Itoa(os.Getuid()) }

// Address returns the address of the sidecar that runs on the folder, or last crashed there.
func (d Dir) Address() (string, error) {
	address, err := ReadLine(d.Path(AddressFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("no sidecar is running on the state folder %s; start one with `sidecar serve`, or name one with SIDECAR_ADDRESS", d)
	}
	return address, err
}

// Token returns the token in the named file of the folder, and makes one if there is none.
func (d Dir) Token(name string) (string, error) {
	token, err := ReadLine(d.Path(name))
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token = rand.Text()
	return token, d.Write(name, token+"\n")
}

// Write replaces a private file of the folder in one step.
func (d Dir) Write(name, content string) error {
	temp := d.Path(name + ".new")
	if err := os.WriteFile(temp, []byte(content), 0o600); err != nil {
		return err
	}
	return os.Rename(temp, d.Path(name))
}

// ReadLine reads a file that holds one line of ASCII, such as a token, however an editor saved it.
func ReadLine(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	line := strings.TrimSpace(string(text.DecodeBOM(data)))
	if line == "" || strings.ContainsAny(line, "\n\x00") {
		return "", fmt.Errorf("%s must hold exactly one line", path)
	}
	return line, nil
}
