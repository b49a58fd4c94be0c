SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DEFAULT_GOAL := help

# Where fetched programs go.
export PORTICO_TOOLS ?= $(CURDIR)/.tools
export PATH := $(PORTICO_TOOLS)/bin:$(PATH)

ENVOYS ?= 1.36.2 1.39.3 1.40.0
PACKAGES ?= ./...
RUN ?= .

# Tests, vet and lint all use the race detector's build, so that the dependencies
# are compiled once.
RACE := GOFLAGS="$$(go env GOFLAGS) -race"
# $(call test,ARGUMENTS) runs tests, and lists the skipped and failed ones. The
# end-to-end packages mostly wait, so others run beside them even on two cores.
test = gotestsum --format-hide-empty-pkg --post-run-command hack/check-totals.sh -- \
	-p=$$(($$(getconf _NPROCESSORS_ONLN) + 1)) -race -vet=off -count=1 -timeout=20m -run='$(RUN)' $(1)

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build bin/portico
	go build -tags grpcnotrace -o bin/portico ./cmd/portico

.PHONY: demo
demo: build ## Run Portico, Envoy and two backends until Ctrl-C; ONCE=1 exits after showing them
	@hack/tools.sh envoy
	@go build -o bin/demo ./e2e/demo
	@exec bin/demo -portico bin/portico $(if $(ONCE),-once) deploy/examples/demo

.PHONY: tools
tools: ## Fetch the programs that the tests run
	-@hack/tools.sh tests

.PHONY: test
test: tools ## Run all tests with the race detector; PACKAGES= and RUN= narrow them
	$(call test,$(PACKAGES))

.PHONY: test-envoys
test-envoys: tools ## Run the end-to-end tests on each release in ENVOYS
	@hack/tools.sh $(addprefix envoy-,$(ENVOYS))
	@status=0; for version in $(ENVOYS); do \
		echo "Envoy $$version"; \
		PORTICO_ENVOY=$(PORTICO_TOOLS)/envoy-$$version/envoy $(call test,./e2e/...) || status=1; \
	done; exit $$status

.PHONY: test-upgrade
test-upgrade: tools ## Run an earlier release and this tree as two replicas; PREVIOUS= names its binary
	$(if $(PREVIOUS),,$(error Set PREVIOUS to the portico binary of an earlier release))
	$(call test,-tags=upgrade ./e2e -previous=$(abspath $(PREVIOUS)))
test-upgrade: RUN = ^TestUpgrade

.PHONY: test-cluster
test-cluster: ## Install and upgrade the chart in the cluster of KUBECONFIG, which must have IMAGE=; see e2e/cluster
	go test -race -vet=off -count=1 -timeout=1h -v -tags=cluster -run='$(RUN)' ./e2e/cluster -image='$(IMAGE)' \
		$(if $(FROM_CHART),-from-chart='$(abspath $(FROM_CHART))') -from-image='$(FROM_IMAGE)' -set='$(SET)'

SEED ?= $(shell echo $$RANDOM)
ROUNDS ?= 5
FUZZTIME ?= 1m

.PHONY: chaos
chaos: tools ## Run the tests of faults and leaks at length; takes SEED=, ROUNDS= and RUN=
	go test -race -vet=off -count=1 -timeout=0 -v -run='$(RUN)' ./e2e/chaos \
		-seed=$(SEED) -rounds=$(ROUNDS) -longest=1m -pause=100ms -outage=90s -services=1000
	go test -race -vet=off -count=1 -timeout=0 -v -run='SlowEtcd' ./e2e -etcd-delay=50ms -slow-etcd-ports=2000

.PHONY: fuzz
fuzz: ## Run each fuzzer for FUZZTIME
	hack/fuzz.sh $(FUZZTIME)

.PHONY: bench
bench: tools ## Measure, and rewrite docs/reference/performance.md; PEER= and PREVIOUS= name binaries to compare with, RUN= picks sections
	go test ./e2e/bench -count=1 -timeout=2h -v -run='Bench/($(RUN))' -full -peer='$(PEER)' -previous='$(abspath $(PREVIOUS))' | grep --line-buffered -v '^=== '

# golangci-lint caches findings with the path of the checkout that had them, and reads
# that path for nolint comments. So no two checkouts may share a cache.
.PHONY: lint
lint: export GOLANGCI_LINT_CACHE = $(PORTICO_TOOLS)/lint-cache$(CURDIR)
lint: ## Run go vet, golangci-lint and actionlint
	@hack/tools.sh golangci-lint actionlint
	actionlint .github/workflows/*.yaml
	$(RACE) go vet -tags=upgrade,cluster $(PACKAGES)
	$(RACE) golangci-lint run --build-tags=upgrade,cluster $(PACKAGES)

.PHONY: update
update: tools ## Rewrite golden files, generated docs and the plain manifests
	hack/manifests.sh
	go test -race -vet=off -count=1 $$(grep -rlE --include='*_test.go' --exclude-dir=.tools 'flag\.Bool\("update"' . | xargs -n1 dirname | sort -u) -update

# Without a VERSION, a binary tells the tag or commit that Go recorded.
export VERSION
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
ARCH ?= $(shell go env GOHOSTARCH)
IMAGE ?= portico:$(or $(VERSION),$(shell awk '/^appVersion:/ { print $$2 }' deploy/chart/Chart.yaml))

.PHONY: dist
dist: ## Build static binaries, the kubectl plugin and its krew manifest in dist/; takes VERSION=, PLATFORMS= and RELEASE_URL=
	hack/dist.sh dist $(PLATFORMS)

.PHONY: image
image: ## Build dist/portico-image-ARCH.tar without Docker; takes VERSION=, IMAGE= and ARCH=
	rm -rf dist/rootfs && mkdir -p dist
	GOARCH=$(ARCH) hack/rootfs.sh dist/rootfs
	go run ./deploy/image/pack -name $(IMAGE) -arch $(ARCH) -rootfs dist/rootfs -o dist/portico-image-$(ARCH).tar
