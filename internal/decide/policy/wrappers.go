package policy

import (
	"slices"
	"strings"
)

// wrapped is what a program runs, as far as its arguments tell.
type wrapped struct {
	inner  [][]string
	script string
	// posix says that the script's shell may lack Bash's extensions.
	posix bool
	// possible holds commands of which it may run one.
	possible [][]string
	// launches says that it takes a command, even if it was given none.
	launches bool
	// transparent says that the program does nothing of note but run those.
	transparent bool
	// opaque says that it may run something else, or with other arguments.
	opaque  bool
	assigns bool
}

// A wrapper is a program whose arguments are options, some operands, and then a command.
type wrapper struct {
	// flags take no value and valued take one. Any other option makes the line unreadable.
	flags, valued       string
	operands            int
	transparent, opaque bool
	// assigns says that it takes NAME=value before the command.
	assigns bool
}

var wrappers = map[string]wrapper{
	"env":     {flags: "- -i --ignore-environment", valued: "-u --unset -C --chdir", transparent: true, assigns: true},
	"timeout": {flags: "--foreground --preserve-status -v --verbose", valued: "-s --signal -k --kill-after", operands: 1, transparent: true},
	"nice":    {valued: "-n --adjustment", transparent: true},
	"ionice":  {flags: "-t", valued: "-c -n", transparent: true},
	"stdbuf":  {valued: "-i -o -e", transparent: true},
	"nohup":   {transparent: true},
	"setsid":  {flags: "-f -w -c", transparent: true},
	"time":    {flags: "-p -v", transparent: true},
	"command": {flags: "-p", transparent: true},
	"builtin": {transparent: true},
	"exec":    {flags: "-c -l", transparent: true},
	"busybox": {transparent: true},
	"sudo":    {flags: "-n -E -H -S", valued: "-u --user -g --group", assigns: true},
	"doas":    {flags: "-n", valued: "-u"},
	"taskset": {flags: "-c", operands: 1},
	"flock":   {flags: "-n -s -x", valued: "-w", operands: 1, opaque: true},
	"xargs":   {flags: "-0 -r -t", valued: "-n -I -P -L -d", opaque: true},
}

var shells = []string{"sh", "bash", "dash", "zsh", "ksh", "ash", "rbash", "mksh", "yash", "posh"}

// launchers run a command that stands somewhere among their arguments, or else a shell.
var launchers = strings.Fields(`chrt chroot unshare nsenter setarch linux32 linux64 i386 x86_64 prlimit setpriv choom uclampset
	numactl cgexec chcon runcon runuser sg newgrp pkexec run0 gosu su-exec capsh fakeroot fakechroot faketime proot bwrap firejail
	strace ltrace valgrind gdb lldb perf catchsegv systemd-run systemd-inhibit systemd-cat start-stop-daemon daemonize run-parts
	logsave ssh-agent dbus-run-session dbus-launch xvfb-run unbuffer rlwrap chronic ifne eatmydata nocache cpulimit torsocks
	proxychains proxychains4 sshpass tini dumb-init toybox screen tmux at batch entr hyperfine caffeinate sandbox-exec ld.so
	chpst setuidgid envdir softlimit setlock schedtool aa-exec trickle tsp gtimeout systemd-nspawn`)

// runners are programs with a subcommand that runs a command in a project's environment.
var runners = map[string]string{
	"uv": "run", "poetry": "run", "pipenv": "run", "pdm": "run", "conda": "run", "rustup": "run",
	"bundle": "exec", "npm": "exec", "pnpm": "exec", "yarn": "exec", "direnv": "exec", "mise": "exec",
	"hatch": "run", "pixi": "run", "mamba": "run", "micromamba": "run", "pyenv": "exec", "rbenv": "exec", "asdf": "exec",
}

// maxOwnWords is how many words of its own a launcher or runner is taken to have at most.
const maxOwnWords = 16

// tails gives each way in which a command may end the arguments.
func tails(args []string) (all [][]string) {
	for i := range min(len(args), maxOwnWords+1) {
		all = append(all, args[i:])
	}
	return all
}

func unwrap(program string, args []string) wrapped {
	switch {
	case slices.Contains(shells, program):
		out := unwrapShell(args)
		out.posix = program != "bash"
		out.opaque = out.opaque || !slices.Contains([]string{"sh", "bash", "dash", "ash"}, program)
		return out
	case slices.Contains(launchers, program), strings.HasPrefix(program, "ld-linux"), strings.HasPrefix(program, "ld-musl"):
		return wrapped{possible: tails(args), opaque: true}
	case runners[program] != "" && slices.Contains(args, runners[program]): // Its own options may come first.
		return wrapped{possible: tails(args[slices.Index(args, runners[program])+1:])}
	case slices.Contains([]string{"npx", "pnpx", "bunx", "uvx"}, program):
		return wrapped{possible: tails(args)}
	case program == "command" && len(args) > 0 && strings.EqualFold(args[0], "-v"):
		return wrapped{}
	case program == "eval", program == "watch":
		return wrapped{script: strings.Join(args, " "), opaque: true}
	case program == "find":
		return unwrapFind(args)
	case slices.Contains([]string{"source", ".", "alias", "trap", "su", "fish", "csh", "tcsh", "script", "parallel"}, program):
		return wrapped{opaque: true}
	}
	if w, ok := wrappers[program]; ok {
		return w.unwrap(args)
	}
	return wrapped{}
}

func (w wrapper) unwrap(args []string) wrapped {
	out := wrapped{opaque: w.opaque, launches: true}
	flags, valued := strings.Fields(w.flags), strings.Fields(w.valued)
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		option := args[0]
		args = args[1:]
		if option == "--" {
			break
		}
		name, _, _ := strings.Cut(option, "=")
		switch {
		case slices.Contains(flags, option):
		case slices.Contains(valued, option):
			args = args[min(1, len(args)):]
		case slices.Contains(valued, name), len(option) > 2 && slices.Contains(valued, option[:2]):
		default:
			out.opaque = true
		}
	}
	args = args[min(w.operands, len(args)):]
	for w.assigns && len(args) > 0 && strings.Contains(args[0], "=") {
		name, _, _ := strings.Cut(args[0], "=")
		out.opaque = out.opaque || activeName.MatchString(name)
		args, out.assigns = args[1:], true
	}
	if len(args) > 0 {
		out.inner, out.transparent = [][]string{args}, w.transparent
		out.opaque = out.opaque || strings.HasPrefix(args[0], "-")
	}
	return out
}

// unwrapShell reads "sh -c SCRIPT". A shell that takes its script from a file or its input is opaque.
func unwrapShell(args []string) wrapped {
	inline, unusual := false, false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--" && inline && i+1 < len(args):
			return wrapped{script: args[i+1], transparent: true, opaque: unusual}
		case slices.Contains([]string{"--login", "--noprofile", "--norc"}, arg):
		case arg == "--posix":
			unusual = true
		case strings.HasPrefix(arg, "--"), arg == "-", arg == "+":
			return wrapped{opaque: true}
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			inline = inline || strings.Contains(arg, "c")
			unusual = unusual || strings.Trim(arg[1:], "acefluvxo") != ""
			values := min(strings.Count(strings.ToLower(arg), "o"), len(args)-i-1) // As in "-euo pipefail".
			for _, option := range args[i+1:][:values] {
				unusual = unusual || !slices.Contains([]string{"pipefail", "errexit", "nounset", "xtrace", "noglob"}, option)
			}
			i += values
		case inline:
			return wrapped{script: arg, transparent: true, opaque: unusual}
		default:
			return wrapped{opaque: true}
		}
	}
	return wrapped{opaque: true}
}

func unwrapFind(args []string) (out wrapped) {
	for i := 0; i < len(args); i++ {
		if slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, args[i]) {
			start := i + 1
			for i++; i < len(args) && args[i] != ";" && args[i] != "+"; {
				i++
			}
			out.inner, out.opaque = append(out.inner, args[start:i]), true
		}
	}
	return out
}
