package policy

import (
	"slices"
	"strings"
)

// wrapped is what a program runs, as far as its arguments tell.
type wrapped struct {
	inner  [][]string
	script string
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
}

var wrappers = map[string]wrapper{
	"env":     {flags: "- -i --ignore-environment", valued: "-u --unset -C --chdir", transparent: true},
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
	"sudo":    {flags: "-n -E -H -S", valued: "-u --user -g --group"},
	"doas":    {flags: "-n", valued: "-u"},
	"taskset": {flags: "-c", operands: 1},
	"chroot":  {operands: 1},
	"flock":   {flags: "-n -s -x", valued: "-w", operands: 1, opaque: true},
	"xargs":   {flags: "-0 -r -t", valued: "-n -I -P -L -d", opaque: true},
}

var shells = []string{"sh", "bash", "dash", "zsh", "ksh", "ash"}

func unwrap(program string, args []string) wrapped {
	switch {
	case slices.Contains(shells, program):
		return unwrapShell(args)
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
	out := wrapped{opaque: w.opaque}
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
	for len(args) > 0 && strings.Contains(args[0], "=") {
		args, out.assigns = args[1:], true
	}
	if len(args) > 0 {
		out.inner, out.transparent = [][]string{args}, w.transparent
	}
	return out
}

// unwrapShell reads "sh -c SCRIPT". A shell that takes its script from a file or its input is opaque.
func unwrapShell(args []string) wrapped {
	inline := false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case slices.Contains([]string{"--", "--login", "--noprofile", "--norc", "--posix"}, arg):
		case strings.HasPrefix(arg, "--"):
			return wrapped{opaque: true}
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			inline = inline || strings.Contains(arg, "c")
			i += strings.Count(strings.ToLower(arg), "o") // As in "-euo pipefail".
		case inline:
			return wrapped{script: arg, transparent: true}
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
