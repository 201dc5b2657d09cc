# The front door. CI calls these same targets.

GOLANGCI_LINT_VERSION := 2.12.2
GOVULNCHECK_VERSION := 1.10.0
GOVULNCHECK := .tools/govulncheck-$(GOVULNCHECK_VERSION)/govulncheck
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
PYTHON_TOOLS := $(shell command -v ruff >/dev/null && command -v mypy >/dev/null || echo .tools/python)

# The last release, which the upgrade tests and the rolling deploy start from.
RELEASE := 5cc10b6
RELEASED_BIN := .tools/released-$(RELEASE)/bin

PREFIX ?= /usr/local
DIST ?= dist
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
FUZZTIME ?= 3m
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X github.com/sandyard-project/sandyard/internal/common/version.stamp=$(VERSION)
# The race detector needs a C compiler.
RACE ?= $(shell test "$$(go env CGO_ENABLED)" = 1 && command -v "$$(go env CC)" >/dev/null && echo -race)

# All but the race detector's build share these settings, and so one set of compiled packages.
STATIC := CGO_ENABLED=0 GOFLAGS='-trimpath $(GOFLAGS)'
BUILD := $(STATIC) go build -ldflags '$(LDFLAGS)'
TEST := $(if $(RACE),,$(STATIC)) go test $(RACE) -count=1 -timeout 15m
WITH := $(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' test/testbed/with

.PHONY: help build install dist demo test e2e test-install test-limits test-tools test-mcp test-gateway test-hosted test-live
.PHONY: test-upgrade test-docker test-kubernetes chaos soak fuzz bench bench-engines image image-worker lint lint-shell lint-python lint-workflows vulncheck clean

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

test: ## Run every test that needs only Go, make and Python
	$(TEST) ./...

e2e: ## Run only the tests of the whole path
	$(TEST) ./test/e2e/...

test-install: build ## Run the main job from make install, an archive, go install and another module
	go test -tags install -count=1 -timeout 30m ./test/install

test-limits: build ## Try each limit, at it and one over, under a cap on memory
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' go test -tags limits -count=1 -timeout 20m ./test/limits

test-upgrade: build $(RELEASED_BIN) ## Upgrade from the last release, which is built from the git history
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' SANDYARD_RELEASED_BIN='$(CURDIR)/$(RELEASED_BIN)' go test -tags upgrade -count=1 -timeout 20m ./test/upgrade

test-tools: build ## Test the broker with real installers; fetches Node and Rust if they are missing
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' test/tools/with go test -tags tools -count=1 -timeout 20m ./test/tools/...

test-mcp: build ## Drive the MCP server with the official TypeScript client; fetches that and matplotlib
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' test/mcp/with go test -tags mcp -count=1 -timeout 20m ./test/mcp/...

test-gateway: build ## Drive the gateway with E2B's official SDKs; fetches those and matplotlib
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' NPM_FOLDER=test/gateway test/mcp/with go test -tags sdk -count=1 -timeout 20m ./test/gateway/...

test-hosted: build ## Test the hosted providers on fakes and on the gateway; fetches Daytona's SDK
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' NPM_FOLDER=test/hosted/sdk test/mcp/with go test -tags sdk -count=1 -parallel 16 -timeout 20m ./test/hosted

test-live: build ## Test the hosted providers on the real services whose keys are set, at your cost
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' go test -tags live -count=1 -timeout 3h -v -run TestLive ./test/hosted

test-docker: build ## Test the Docker provider on DOCKER_HOST, else on the testbed
	$(WITH) docker -- go test -tags docker -count=1 -timeout 40m ./test/docker/...

test-kubernetes: build ## Test the Kubernetes provider on KUBECONFIG, else on the testbed
	$(WITH) k8s -- go test -tags kubernetes -count=1 -timeout 40m ./test/kubernetes/...

chaos: build $(RELEASED_BIN) ## Crash and redeploy a fleet under load; CHAOS='-seed 7 -rounds 5' varies it
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' SANDYARD_RELEASED_BIN='$(CURDIR)/$(RELEASED_BIN)' go test -tags chaos -count=1 -timeout 2h -v ./test/chaos $(CHAOS)

soak: build ## Do mixed work for 20 minutes, and check that nothing has leaked; SOAK='-for 1m' varies it
	$(STATIC) SANDYARD_TEST_BIN='$(CURDIR)/bin' go test -tags soak -count=1 -timeout 0 -v ./test/soak $(SOAK)

fuzz: ## Run every fuzz target for FUZZTIME, by default 3m
	@set -e; for target in $$(grep -roE '^func Fuzz\w+' --include='*_test.go' cmd internal pkg | sed 's|/[^/]*:func |:|'); do \
		echo "== $$target"; \
		$(STATIC) go test "./$${target%:*}" -run '^$$' -fuzz "^$${target#*:}\$$" -fuzztime $(FUZZTIME); \
	done

bench: build ## Measure the whole path beside its baselines; needs bubblewrap. BENCH='-parts scale,cluster' measures more
	$(STATIC) go run ./test/bench -bin bin $(BENCH)

bench-engines: build ## Measure Docker and Kubernetes, beside their own exec and run
	$(WITH) docker k8s -- go run ./test/bench -bin bin -parts engines

image: ## Build the sandboxes' image, sandyard-base
	docker build $(IMAGE_FLAGS) -t sandyard-base - <deploy/image/base.Dockerfile

image-worker: ## Build the worker's image, sandyard-worker
	arch=$$(docker version --format '{{.Server.Arch}}') && GOOS=linux GOARCH=$$arch $(BUILD) -o bin/image/ ./cmd/...
	docker build $(IMAGE_FLAGS) -t sandyard-worker -f deploy/image/worker.Dockerfile bin/image

# A cache that checkouts share gives findings under another's paths, which the exclusions then miss.
lint: $(GOLANGCI_LINT) ## Run golangci-lint, go vet among it, and check that the host-side code builds for macOS
	$(STATIC) GOLANGCI_LINT_CACHE='$(CURDIR)/.tools/lint-cache' $(GOLANGCI_LINT) run ./...
	$(STATIC) GOOS=darwin GOARCH=arm64 go build ./cmd/submit ./cmd/guest ./pkg/providers/local ./pkg/providers/subprocess

lint-shell: ## Run shellcheck, which must be installed
	shellcheck $$(grep -rlE '^#!.*[/ ](ba)?sh$$' .ci deploy examples test --exclude='*.go' --exclude='*.md' --exclude-dir=node_modules)

lint-python: $(PYTHON_TOOLS) ## Run ruff and mypy; micromamba fetches them if they are not on PATH
	PATH='$(CURDIR)/.tools/python/bin':"$$PATH" sh -ec 'ruff check "$$@"; ruff format --check "$$@"; mypy "$$@"' - $$(git ls-files '*.py')

lint-workflows: .tools/actionlint ## Run actionlint, which micromamba fetches
	.tools/actionlint/bin/actionlint .github/workflows/*.yml

vulncheck: $(GOVULNCHECK) ## Run govulncheck, which asks Go's vulnerability database; VULNDB=file:///DIR names a copy
	$(STATIC) .ci/vulncheck $(GOVULNCHECK) $(VULNDB:%=-db %) ./...

$(RELEASED_BIN):
	mkdir -p $(@D)/source
	git archive -o $(@D)/source.tar $(RELEASE)
	tar -xf $(@D)/source.tar -C $(@D)/source
	cd $(@D)/source && $(STATIC) go build -buildvcs=false -ldflags '-s -w' -o ../bin/ ./cmd/...
	rm -r $(@D)/source $(@D)/source.tar

$(GOVULNCHECK):
	$(STATIC) GOBIN='$(abspath $(@D))' go install golang.org/x/vuln/cmd/govulncheck@v$(GOVULNCHECK_VERSION)

.tools/actionlint:
	micromamba create -y -q -p '$(CURDIR)/$@' -c conda-forge actionlint

.tools/python:
	micromamba create -y -q -p '$(CURDIR)/$@' -c conda-forge ruff mypy

# Building it takes minutes, so conda-forge's is used where micromamba can fetch that.
$(GOLANGCI_LINT):
ifneq ($(shell command -v micromamba),)
	micromamba create -y -q -p '$(abspath $(@D)/..)' -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION)
else
	$(STATIC) GOBIN='$(abspath $(@D))' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
endif

clean: ## Remove what the targets made
	rm -rf bin dist .tools
