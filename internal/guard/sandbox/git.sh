#!/bin/sh
# Commands find this as git. It stops, before they change anything, the subcommands that the sandbox
# would let only half succeed. It guards nothing: the mounts do.
git() { @GIT@ "$@"; }

refuse() {
  echo "git $subcommand: operation not permitted in the sandbox, since $1. Nothing was changed." >&2
  exit 1
}

# read_only FILE
read_only() { [ -e "$1" ] && [ ! -w "$1" ]; }

# find_config sets config, and succeeds if the repository's is a draft.
find_config() {
  config=$(git rev-parse --path-format=absolute --git-path config 2>/dev/null)
  case $config in /dev/.sandbox/*) ;; *) return 1 ;; esac
}

# check_worktree NAME refuses if the worktree with this path, or this end of one, is protected.
check_worktree() {
  common=$(git rev-parse --path-format=absolute --git-common-dir) || return 0
  full=$(cd "$1" 2>/dev/null && pwd -P)
  for dir in "$common"/worktrees/*; do
    read_only "$dir/commondir" && read -r path <"$dir/gitdir" || continue
    case $path in "$full/.git" | */"${1%/}/.git" | "${1%/}/.git")
      refuse "the files that tie $1 to its repository are read-only" ;;
    esac
  done
}

# check ARGUMENT... runs in a subshell, and prints the draft's path for `git config`.
check() {
  while [ $# -gt 0 ]; do
    case $1 in
    -C) cd "${2:-.}" 2>/dev/null || return 0; shift ;;
    --git-dir) export GIT_DIR="$2"; shift ;;
    --git-dir=*) export GIT_DIR="${1#*=}" ;;
    -c | --work-tree | --namespace | --config-env) shift ;;
    -*) ;;
    *) break ;;
    esac
    [ $# -gt 0 ] && shift
  done
  subcommand="$1 $2"
  case $subcommand in
  "config "*) find_config && echo "$config" ;;
  "remote add" | "remote rename" | "remote remove" | "remote rm" | "remote set-url" | "remote set-branches" | \
    "sparse-checkout init" | "sparse-checkout set")
    find_config && refuse "it would change git's config" ;;
  "worktree remove" | "worktree move")
    shift 2
    for word; do case $word in -*) ;; *) check_worktree "$word"; break ;; esac; done ;;
  "worktree prune")
    case " $* " in *" -n "* | *" --dry-run "*) return 0 ;; esac
    common=$(git rev-parse --path-format=absolute --git-common-dir 2>/dev/null)
    for dir in "$common"/worktrees/*; do
      read_only "$dir/commondir" && [ ! -e "$dir/locked" ] && read -r path <"$dir/gitdir" && [ ! -e "$path" ] &&
        refuse "$dir/commondir is read-only"
    done ;;
  "submodule deinit" | "submodule absorbgitdirs")
    git rev-parse 2>/dev/null && ! git submodule --quiet foreach '[ -w .git ]' 2>/dev/null &&
      refuse "a submodule's .git is read-only" ;;
  "rm "*)
    case " $* " in *" --cached "*) return 0 ;; esac
    shift
    for word; do read_only "$word/.git" && refuse "$word/.git is read-only"; done ;;
  esac
  return 0
}

case " $* " in
*" config "* | *" remote "* | *" sparse-checkout "* | *" worktree "* | *" submodule "* | *" rm "*) config=$(check "$@") || exit ;;
*) config= ;;
esac
[ -n "$config" ] || exec @GIT@ "$@"

# `git config` has too many forms to read, so it runs, and a change that would not last is undone.
settings() {
  git config --file "$config" --list | while IFS= read -r line; do
    case ${line%%=*} in @KEYS@ | branch.*) ;; *.*) printf '%s\n' "$line" ;; esac
  done
}
saved=$(cat "$config"; echo .)
before=$(settings)
git "$@" || exit
[ "$(settings)" = "$before" ] && exit
printf %s "${saved%.}" >"$config.$$" && chmod 444 "$config.$$" && mv -f "$config.$$" "$config"
subcommand=config
refuse "only settings that cannot make git run a program can be changed there"
