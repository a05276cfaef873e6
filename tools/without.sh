#!/usr/bin/env bash
# Usage: tools/without.sh PROGRAM... -- COMMAND...
# Runs a command with a PATH that has all of the present one but the programs.
set -euo pipefail
bin=$(mktemp -d)
trap 'rm -rf "$bin"' EXIT
hidden=()
while [ "$1" != -- ]; do
  hidden+=("$1")
  shift
done
shift

# Only a folder that holds one of the programs is replaced, by links to the rest of it.
path=()
IFS=: read -ra folders <<<"$PATH"
for folder in "${folders[@]}"; do
  for program in "${hidden[@]}"; do
    if [ -e "$folder/$program" ]; then
      copy=$bin/${#path[@]}
      mkdir "$copy"
      ln -s "$folder"/* "$copy"
      (cd "$copy" && rm -f "${hidden[@]}")
      folder=$copy
      break
    fi
  done
  path+=("$folder")
done
PATH=$(IFS=:; echo "${path[*]}") "$@"
