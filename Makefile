# Everything that these targets install goes into .tools, with no root.
SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DELETE_ON_ERROR:

T := $(CURDIR)/.tools
VENV := .tools/venv
PYSRC := clients/python/src
RELEASES := internal/testing/repocheck/testdata/releases
GOTEST ?=
PYTEST ?=
export PATH := $(T)/bin:$(PATH)
# Tests are compiled as the binary is, so that the two share Go's cache. Only the race detector needs cgo.
CGO := CGO_ENABLED=$(if $(findstring -race,$(GOTEST)),1,0)

.PHONY: stubborn quick release crates conformance demo dist rust-wasm bench crash build test test-go test-python test-tools check lint generate
build: ## Write bin/sidecar.
	CGO_ENABLED=0 go build -o bin/sidecar ./cmd/sidecar

test: test-go test-python ## Run all tests. GOTEST=-race adds the race detector.

quick: ## Run the tests that need only Go, but for those that compile whole projects.
	$(CGO) go test -short -vet=off -p 4 -parallel 8 ./...

bench: test-tools ## Measure the real binary. SOAK=1m shortens the mixed load.
	go test -run '^$$' -bench . -p 1 ./internal/catalog ./internal/parse/arguments ./internal/decide/policy ./internal/tools/wasm
	go test -run '^$$' -bench . -benchtime 1x -timeout 1h ./internal/testing/bench -soak $(or $(SOAK),10m)

crash: ## Kill the real binary 1,000 times under keyed traffic.
	go test -v -count=1 -timeout 2h ./internal/testing/crashtest -rounds 1000

stubborn: build $(VENV)/ready ## Make 2,000 refunds through the sidecar with a model that always tries again. ROUNDS=38 makes fewer.
	ROUNDS=$(or $(ROUNDS),143) $(VENV)/bin/python -m pytest -q -s clients/python/tests/test_stubborn.py
	go test -count=1 -v ./internal/tools/apis -run Stubborn -rounds 200

test-go: test-tools
	$(CGO) go run ./internal/testing/sidecartest/withpostgres go test -timeout 30m $(GOTEST) ./...

test-python: build test-tools .tools/newest/ready
	$(VENV)/bin/python -m pytest -q -p xdist -n auto --maxprocesses 4 --dist worksteal $(PYTEST) clients/python
	PYTHONPATH=$(T)/newest $(VENV)/bin/python -m pytest -q $(addprefix clients/python/tests/test_,agents_newest.py openai_agents.py pydantic_ai.py routes.py)
	.tools/adk/bin/python -m pytest -q -k adk $(addprefix clients/python/tests/test_,adapters.py adk.py effects.py flow.py scale.py)

demo: build .tools/demo/ready ## Show a scripted agent's faulty calls. It needs no API key.
	@SIDECAR_BINARY=bin/sidecar PYTHONPATH=$(PYSRC) .tools/demo/bin/python examples/demo.py

dist: $(VENV)/ready ## Write static binaries, and wheels that carry them, to dist/.
	tools/dist.sh "$(T)/venv/bin/python" dist

test-tools: .tools/bin/mcp-server-git $(VENV)/ready .tools/adk/ready .tools/node/ready .tools/bin/grpcurl .tools/bin/jco .tools/typescript/ready crates

check: lint .tools/bin/buf .tools/proto/buf/validate/validate.proto ## Lint, and check the contract and the generated code.
	buf lint proto
	for release in $(RELEASES)/*; do { buf breaking proto --against $$release/contract.binpb || [ $$? = 100 ]; } | { ! grep -vFf proto/accepted-breaks.txt; }; done
	buf format --diff --exit-code proto
	@before=$$(cat gen/*/*/* $(PYSRC)/toolsidecar/v1/*_pb2* | cksum); $(MAKE) -s generate; \
	  [ "$$before" = "$$(cat gen/*/*/* $(PYSRC)/toolsidecar/v1/*_pb2* | cksum)" ] || { echo "The generated code was out of date."; exit 1; }
	go mod tidy -diff
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build ./...

lint: .tools/bin/golangci-lint $(VENV)/ready
	golangci-lint run
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	cd clients/python && "$(T)/venv/bin/mypy"

generate: .tools/bin/buf .tools/proto/buf/validate/validate.proto .tools/generate/ready ## Regenerate the Go and Python stubs.
	buf format --write proto
	buf generate
	buf build proto --as-file-descriptor-set -o .tools/contract.binpb
	.tools/generate/bin/python tools/generate_python.py .tools/contract.binpb $(PYSRC)
	go test ./internal/app/config -run SchemaIsUpToDate -update

release: build .tools/bin/buf .tools/proto/buf/validate/validate.proto ## Keep this version's contract and a state folder of it, for the compatibility checks.
	dir=$(CURDIR)/$(RELEASES)/$$(bin/sidecar version | cut -d' ' -f2); \
	  go test ./internal/testing/repocheck -run StateFolder -release "$$dir"; buf build proto --exclude-source-info -o "$$dir/contract.binpb"

.tools/bin/buf: tools/buf/go.mod
	go build -C tools/buf -o "$(T)/bin/" github.com/bufbuild/buf/cmd/buf && touch $@

.tools/bin/golangci-lint: tools/lint/go.mod
	go build -C tools/lint -o "$(T)/bin/" github.com/golangci/golangci-lint/v2/cmd/golangci-lint && touch $@

.tools/bin/grpcurl: tools/grpcurl/go.mod
	go build -C tools/grpcurl -o "$(T)/bin/" github.com/fullstorydev/grpcurl/cmd/grpcurl && touch $@

.tools/proto/buf/validate/validate.proto: tools/buf/go.mod
	mkdir -p $(@D) && go run -C tools/buf ./validateproto >$@

.tools/generate/ready: tools/requirements-generate.txt
	python3 -m venv $(@D) && $(@D)/bin/pip install -q -r $< && touch $@

.tools/adk/ready: tools/requirements-adk.txt
	python3 -m venv $(@D) && $(@D)/bin/pip install -q -r $< && touch $@

.tools/newest/ready: tools/requirements-newest.txt $(VENV)/ready
	$(VENV)/bin/pip install -q --no-deps --upgrade --target $(@D) -r $< && touch $@

.tools/demo/ready: tools/requirements-dev.txt
	python3 -m venv $(@D) && $(@D)/bin/pip install -q -c $< grpcio protobuf pydantic docstring-parser && touch $@

$(VENV)/ready: tools/requirements-dev.txt
	python3 -m venv $(@D) && $(@D)/bin/pip install -q -r $< && touch $@

.tools/node/ready .tools/typescript/ready: .tools/%/ready: tools/%/package.json tools/%/package-lock.json
	mkdir -p $(@D) && cp $^ $(@D) && cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund && touch ready

.tools/bin/jco: tools/jco/package.json tools/jco/package-lock.json
	mkdir -p $(@D) .tools/jco && cp $^ .tools/jco && cd .tools/jco && npm ci --ignore-scripts --no-audit --no-fund
	ln -sf ../jco/node_modules/.bin/jco $@ && touch $@

conformance: .tools/bin/conformance ## Install the MCP conformance suite and the Node that it needs. Needs micromamba.

.tools/bin/conformance: tools/conformance/package.json tools/conformance/package-lock.json
	[ -x .tools/node22/bin/node ] || micromamba create -y -q -p "$(T)/node22" -c conda-forge nodejs=22
	mkdir -p $(@D) .tools/conformance && cp $^ .tools/conformance && cd .tools/conformance && npm ci --ignore-scripts --no-audit --no-fund
	printf '#!/bin/sh\nexec "%s/node22/bin/node" "%s/conformance/node_modules/.bin/conformance" "$$@"\n' "$$(realpath .tools)" "$$(realpath .tools)" >$@ && chmod +x $@

# It has a virtualenv of its own, so that it can keep to its version of the mcp package.
.tools/bin/mcp-server-git:
	python3 -m venv .tools/git-server && .tools/git-server/bin/pip install -q mcp-server-git==2026.10.19
	mkdir -p $(@D) && ln -sf ../git-server/bin/mcp-server-git $@

# The builder's tests reach no registry, so the Rust scaffold's crates must be in cargo's cache.
crates:
	@mkdir -p .tools/crates/src && cp internal/tools/wasm/guest/_rust/Cargo.toml .tools/crates/ && touch .tools/crates/src/lib.rs
	@cd .tools/crates && if command -v cargo >/dev/null; then cargo fetch -q --offline 2>/dev/null || cargo fetch -q; fi

rust-wasm: .tools/rust/ready ## Install a Rust for the WASM tests, where rustup cannot add its target. Needs micromamba.

.tools/rust/ready:
	micromamba create -y -q -p "$(T)/rust" -c conda-forge rust=1.96 rust-std-wasm32-unknown-unknown=1.96 && touch $@
