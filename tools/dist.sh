#!/usr/bin/env bash
# Usage: dist.sh PYTHON FOLDER [OS/ARCH...]
# Writes a static binary, and a wheel that carries it, for each platform. PYTHON must have hatchling.
set -euo pipefail
python=$1
mkdir -p "$2"
out=$(cd "$2" && pwd)
shift 2
(($#)) || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
cd "$(dirname "$0")/.."

for platform; do
  export GOOS=${platform%/*} GOARCH=${platform#*/}
  binary=$out/sidecar-$GOOS-$GOARCH
  CGO_ENABLED=0 go build -ldflags='-s -w' -o "$binary" ./cmd/sidecar
  (cd clients/python && SIDECAR_WHEEL_BINARY=$binary "$python" -m hatchling build --target wheel --directory "$out")
done
