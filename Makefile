# The front door. CI calls these same targets.

GOLANGCI_LINT_VERSION := 2.12.2
# The linter cannot read a standard library that is newer than the Go that built it.
LINT_TOOLCHAIN := go1.26.8
GOVULNCHECK_VERSION := 1.10.0
GOVULNCHECK := .tools/govulncheck-$(GOVULNCHECK_VERSION)/govulncheck
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
PYTHON_TOOLS := $(shell command -v ruff >/dev/null && command -v mypy >/dev/null || echo .tools/python)

# The last release, which the upgrade tests, the rolling deploy and the benchmark start from.
RELEASE := 5cc10b6538139bbd7074c5b37114dfbd39325bf9
RELEASED := .tools/released-$(shell printf %.7s $(RELEASE))

PREFIX ?= /usr/local
DIST ?= dist
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
FUZZTIME ?= 3m
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X github.com/sandyard-project/sandyard/internal/common/version.stamp=$(VERSION)
# The race detector needs a C compiler.
RACE ?= $(shell test "$$(go env CGO_ENABLED)" = 1 && command -v "$$(go env CC)" >/dev/null && echo -race)

# All but the race detector's build share these settings, and so one set of compiled packages.
# The linter runs go vet, so go test need not.
SETTINGS := GOFLAGS='-trimpath -vet=off $(GOFLAGS)'
STATIC := CGO_ENABLED=0 $(SETTINGS)
BUILD := $(STATIC) go build -ldflags '$(LDFLAGS)'
WITH_BIN := $(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin'
WITH_RELEASE := $(WITH_BIN) SANDYARD_RELEASED_BIN='$(CURDIR)/$(RELEASED)/bin' SANDYARD_RELEASED_SOURCE='$(CURDIR)/$(RELEASED)/source'
WITH := $(WITH_BIN) test/testbed/with

# These packages test the built programs from outside, so the race detector has little to find in their own code.
OUTSIDE := ./test/e2e ./test/docs ./examples/...
# Their thousands of simulated crashes take six times as long with the detector, so only make test-race has that.
SIMULATED := ./internal/worker/session ./internal/fleet/snapshot
INSIDE = $(filter-out $(shell go list $(OUTSIDE) $(SIMULATED)),$(shell go list ./...))
# make test leaves these to make test-long: the same checks again as another user or on another worker, and a Go build in a sandbox.
LONG := ^(TestConformance|TestConformance_LocalWithoutRoot|TestWithoutRoot|TestExtension_FromASandboxsBuildToAGrantedTool)$$
RACE_BIN := .tools/race-bin
TEST_ENV := SANDYARD_TEST_BIN='$(CURDIR)/bin' $(if $(RACE),SANDYARD_TEST_RACE_BIN='$(CURDIR)/$(RACE_BIN)') GORACE="atexit_sleep_ms=0 $$GORACE"
TEST := $(TEST_ENV) $(STATIC) go test -count=1 -timeout 20m
# Without the detector, this is TEST.
TEST_RACE := $(TEST_ENV) $(if $(RACE),$(SETTINGS),$(STATIC)) go test $(RACE) -count=1 -timeout 30m

.PHONY: help build build-race install dist demo test e2e unit test-long test-race
.PHONY: test-install test-limits test-tools test-images test-s3 test-mcp test-notebook test-gateway test-hosted test-live
.PHONY: released test-upgrade test-docker test-kubernetes test-systemd chaos soak fuzz bench bench-engines image image-worker lint lint-shell lint-python lint-workflows vulncheck clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' Makefile

build: ## Put the programs in bin/
	$(BUILD) -o bin/ ./cmd/...
ifneq ($(shell go env GOOS),linux)
	GOOS=linux GOARCH=amd64 $(BUILD) -o bin/guest-linux-amd64 ./cmd/guest
	GOOS=linux GOARCH=arm64 $(BUILD) -o bin/guest-linux-arm64 ./cmd/guest
endif

install: build ## Copy the programs to PREFIX/bin, by default in /usr/local
	install -d '$(DESTDIR)$(PREFIX)/bin'
	find bin -maxdepth 1 -type f -exec install -m 755 {} '$(DESTDIR)$(PREFIX)/bin' ';'

# Each has both Linux guests, since a Docker engine need not be of the worker's own platform.
dist: ## Put an archive for each of PLATFORMS in dist/, with checksums
	rm -rf bin/dist
	set -e; for platform in $(PLATFORMS); do \
		GOOS=$${platform%-*} GOARCH=$${platform#*-} $(BUILD) -o bin/dist/$$platform/ ./cmd/...; \
		for arch in amd64 arm64; do GOOS=linux GOARCH=$$arch $(BUILD) -o bin/dist/$$platform/guest-linux-$$arch ./cmd/guest; done; \
	done
	$(STATIC) deploy/archive.sh '$(DIST)' '$(VERSION)' $(PLATFORMS:%=bin/dist/%)

demo: build ## Run Python in a sandbox, and show a denial and a timeout
	@sh examples/demo.sh

test: ## Run the tests that need only Go, make and Python: e2e and unit, side by side
	@$(MAKE) --no-print-directory --jobs=2 --keep-going e2e unit

e2e: build build-race ## Test the whole path, the manual and the examples
	$(TEST) -p 3 -skip '$(LONG)' $(OUTSIDE) $(SIMULATED)

unit: build ## Test each package, with the race detector
	@echo 'go test $(RACE) on each package but $(OUTSIDE) $(SIMULATED)'
	@$(TEST_RACE) -p 3 $(INSIDE)

test-long: build build-race ## Run the few long tests that make test leaves out
	$(TEST) -run '$(LONG)' $(OUTSIDE)

test-race: build build-race ## Test the whole path again, with the race detector in the tests and in every program but the guest
	$(TEST_RACE) -skip '$(LONG)' ./test/e2e $(SIMULATED)

# The guest must be static, and so cannot have it.
build-race: ## Put the programs with the race detector in .tools/race-bin, for the tests
ifneq ($(RACE),)
	$(SETTINGS) go build -race -ldflags '-s -w' -o $(RACE_BIN)/ ./cmd/worker ./cmd/submit ./cmd/gateway
endif

test-install: build ## Run the main job from make install, an archive, go install and another module
	go test -tags install -count=1 -timeout 30m ./test/install

test-limits: build ## Try each limit, at it and one over, under a cap on memory
	$(WITH_BIN) go test -tags limits -count=1 -timeout 20m ./test/limits

test-upgrade: build released ## Upgrade from the last release, which is built from the git history
	$(WITH_RELEASE) go test -tags upgrade -count=1 -timeout 20m ./test/upgrade

test-tools: build ## Test the broker with real installers; fetches Node and Rust if they are missing
	$(WITH_BIN) test/tools/with go test -tags tools -count=1 -timeout 20m ./test/tools/...

test-images: build ## Run Debian and busybox images from a real registry, as root; fetches Debian's packages. IMAGES='-run Debian' varies it
	$(WITH_BIN) test/images/with go test -tags images -count=1 -timeout 20m ./test/images $(IMAGES)

test-s3: build ## Keep snapshots in a real S3 server, MinIO, which micromamba fetches if it is not on PATH
	command -v minio >/dev/null || $(MAKE) .tools/minio
	PATH="$$PATH":'$(CURDIR)/.tools/minio/bin' $(WITH_BIN) go test -tags s3 -count=1 -timeout 10m ./test/s3

test-mcp: build .tools/notebook ## Drive the MCP server with the official TypeScript and Python clients; fetches those and matplotlib
	$(WITH_BIN) test/mcp/with go test -tags mcp -count=1 -timeout 20m ./test/mcp/...

test-notebook: build .tools/notebook ## Run the same cells in a context and in a Jupyter kernel, which micromamba fetches
	$(WITH_BIN) go test -tags notebook -count=1 -timeout 10m ./test/notebook
	$(STATIC) go test -count=1 -timeout 10m ./pkg/providers/internal/program -run Interpreter -ipython '$(CURDIR)/.tools/notebook/bin/python3'

test-gateway: build ## Drive the gateway with E2B's official SDKs; fetches those and matplotlib
	$(WITH_BIN) NPM_FOLDER=test/gateway test/mcp/with go test -tags sdk -count=1 -timeout 20m ./test/gateway/...

test-hosted: build ## Test the hosted providers on fakes and on the gateway; fetches Daytona's SDK
	$(WITH_BIN) NPM_FOLDER=test/hosted/sdk test/mcp/with go test -tags sdk -count=1 -parallel 16 -timeout 20m ./test/hosted

test-live: build ## Test the hosted providers on the real services whose keys are set, at your cost
	$(WITH_BIN) go test -tags live -count=1 -timeout 3h -v -run TestLive ./test/hosted

test-docker: build ## Test the Docker provider on DOCKER_HOST, else on the testbed
	$(WITH) docker -- go test -tags docker -count=1 -timeout 40m ./test/docker/...

test-kubernetes: build ## Test the Kubernetes provider on KUBECONFIG, else on the testbed
	$(WITH) k8s -- go test -tags kubernetes -count=1 -timeout 40m ./test/kubernetes/...

test-systemd: build ## Test the shipped units under systemd, in an emulated machine; fetches qemu and Debian's packages
	$(WITH_BIN) test/systemd/with go test -tags systemd -count=1 -timeout 30m -v ./test/systemd

chaos: build released ## Crash, partition and redeploy a fleet under load; CHAOS='-seed 7 -rounds 5' varies it
	$(WITH_RELEASE) go test -tags chaos -count=1 -timeout 2h -parallel 16 -v ./test/chaos $(CHAOS)

soak: build ## Do mixed work for 20 minutes, and check that nothing has leaked; SOAK='-for 1m' varies it
	$(WITH_BIN) go test -tags soak -count=1 -timeout 0 -v ./test/soak $(SOAK)

fuzz: ## Run every fuzz target for FUZZTIME, by default 3m
	@set -e; for target in $$(grep -roE '^func Fuzz\w+' --include='*_test.go' cmd internal pkg | sed 's|/[^/]*:func |:|'); do \
		echo "== $$target"; \
		$(STATIC) go test "./$${target%:*}" -run '^$$' -fuzz "^$${target#*:}\$$" -fuzztime $(FUZZTIME); \
	done

bench: build released .tools/notebook ## Measure the whole path beside the last release and its baselines; needs bubblewrap and micromamba. BENCH='-parts scale,cluster' measures more
	$(STATIC) go run ./test/bench -bin bin -released $(RELEASED)/bin $(BENCH)

bench-engines: build ## Measure Docker and Kubernetes, beside their own exec and run
	$(WITH) docker k8s -- go run ./test/bench -bin bin -parts engines

image: ## Build the sandboxes' image, sandyard-base
	docker build $(IMAGE_FLAGS) -t sandyard-base - <deploy/image/base.Dockerfile

image-worker: ## Build the worker's image, sandyard-worker
	arch=$$(docker version --format '{{.Server.Arch}}') && GOOS=linux GOARCH=$$arch $(BUILD) -o bin/image/ ./cmd/...
	docker build $(IMAGE_FLAGS) -t sandyard-worker -f deploy/image/worker.Dockerfile bin/image

# A cache that checkouts share gives findings under another's paths, which the exclusions then miss.
lint: $(GOLANGCI_LINT) ## Run golangci-lint, go vet among it, and check that the host-side code builds for macOS
	$(STATIC) GOTOOLCHAIN=$(LINT_TOOLCHAIN) GOLANGCI_LINT_CACHE='$(CURDIR)/.tools/lint-cache' $(GOLANGCI_LINT) run ./...
	$(STATIC) GOOS=darwin GOARCH=arm64 go build ./cmd/submit ./cmd/guest ./pkg/providers/local ./pkg/providers/subprocess

lint-shell: ## Run shellcheck, which must be installed
	shellcheck $$(grep -rlE '^#!.*[/ ](ba)?sh$$' .ci deploy examples test --exclude='*.go' --exclude='*.md' --exclude-dir=node_modules)

lint-python: $(PYTHON_TOOLS) ## Run ruff and mypy; micromamba fetches them if they are not on PATH
	PATH='$(CURDIR)/.tools/python/bin':"$$PATH" sh -ec 'ruff check "$$@"; ruff format --check "$$@"; mypy $$(git ls-files "*.py" ":!test/")' - $$(git ls-files '*.py')

lint-workflows: .tools/actionlint ## Run actionlint, which micromamba fetches
	.tools/actionlint/bin/actionlint .github/workflows/*.yml

vulncheck: $(GOVULNCHECK) ## Run govulncheck, which asks Go's vulnerability database; VULNDB=file:///DIR names a copy
	$(STATIC) .ci/vulncheck $(GOVULNCHECK) $(VULNDB:%=-db %) ./...

released: $(RELEASED)/source $(RELEASED)/bin ## Build the last release in .tools/, from the git history

# A shallow clone lacks the commit, and fetches it.
$(RELEASED)/source:
	@git cat-file -e $(RELEASE) 2>/dev/null || git fetch --quiet --no-tags origin $(RELEASE) || \
		{ echo "make: the last release, commit $(RELEASE), is neither in this checkout nor at its origin; use a full clone" >&2; exit 1; }
	rm -rf $@.part && mkdir -p $@.part
	git archive -o $@.tar $(RELEASE) && tar -xf $@.tar -C $@.part && rm $@.tar
	mv $@.part $@

$(RELEASED)/bin: | $(RELEASED)/source
	$(STATIC) go build -C $(RELEASED)/source -buildvcs=false -ldflags '-s -w' -o ../bin.part/ ./cmd/...
	mv $@.part $@

$(GOVULNCHECK):
	$(STATIC) GOBIN='$(abspath $(@D))' go install golang.org/x/vuln/cmd/govulncheck@v$(GOVULNCHECK_VERSION)

.tools/actionlint:
	micromamba create -y -q -p '$(CURDIR)/$@' -c conda-forge actionlint

.tools/minio:
	micromamba create -y -q -p '$(CURDIR)/$@' -c conda-forge minio-server

# The versions are held because the differences from Jupyter, which a test lists, depend on them.
.tools/notebook:
	micromamba create -y -q -p '$(CURDIR)/$@' -c conda-forge python=3.13 ipykernel=7.4 ipython=9.17 pandas=3.0 matplotlib-base=3.11 pillow=12 mcp=1.28

.tools/python:
	micromamba create -y -q -p '$(CURDIR)/$@' -c conda-forge ruff mypy

# Building it takes minutes, so conda-forge's is used where micromamba can fetch that.
$(GOLANGCI_LINT):
ifneq ($(shell command -v micromamba),)
	micromamba create -y -q -p '$(abspath $(@D)/..)' -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION)
else
	$(STATIC) GOTOOLCHAIN=$(LINT_TOOLCHAIN) GOBIN='$(abspath $(@D))' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
endif

clean: ## Remove what the targets made
	rm -rf bin dist .tools
