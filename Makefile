CACHE := $(or $(MEMPHASE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/memphase)
TOOLS := $(CACHE)/tools/bin
VERSION := $(shell git describe --always --dirty 2>/dev/null || echo unknown)

# The linter's cache has paths in it, so each checkout needs its own.
export GOLANGCI_LINT_CACHE := $(CACHE)/lint$(CURDIR)

# Never from Go's cache of results, which knows nothing of the kernel or of the programs that tests start.
GO_TEST := go test -count 1 -exec "'$(CURDIR)/test/as-root.sh'"

# The packages that trace processes run one at a time, for their tests measure time and memory.
TRACING := 'memphase/memphase/(tracer|test/(accuracy|dist|e2e|standin|vm))(/|$$)'
define test_all
$(GO_TEST) $(1) -timeout $(2) $$(go list $(1) ./... | grep -vE $(TRACING))
$(GO_TEST) $(1) -p 1 -timeout $(2) $$(go list $(1) ./... | grep -E $(TRACING))
go test -C test/deploy -count 1 ./...
endef

# SQLite is C that was translated to Go. Under the race detector it takes minutes to build, and runs many times slower.
# So does xz, which only unpacks the corpus. In GOFLAGS, these also reach the binaries that tests build.
# SQLite's driver is not exempt: the linker could take its copy of sync.Map for all, and the detector would see false races.
RACE := GOFLAGS='-race -gcflags=modernc.org/sqlite/lib=-race=false -gcflags=modernc.org/libc/...=-race=false -gcflags=github.com/ulikunitz/xz/...=-race=false' GORACE=atexit_sleep_ms=0

# The files that match the patterns, committed or not yet.
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
C_FILES = $(call sources,'*.c' '*.h')
SHELL_FILES = $(call sources,'*.sh' .ci/run deploy/slurm/memphase-slurm)
TYPED_PYTHON_FILES = $(call sources,'*.py' ':!test/' ':!*/testdata/*')
GENERATED := 'tracer/internal/bpf/*.o' 'tracer/internal/bpf/*_bpfe[lb].go'

.PHONY: help build dist wheel fuzz demo jaeger check test test-long accuracy gpu-check bench lint format generate check-generated provision tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# NVML is loaded at run time, so any symbol that go-nvml leaves undefined must bind lazily.
build: ## Build bin/memphase; needs Go, and a C compiler for NVML
	go build -ldflags '-X main.version=$(VERSION) -extldflags=-Wl,-z,lazy' -o bin/memphase ./cmd/memphase

DIST ?= bin/dist

dist: ## Build tarballs, .debs, .rpms and wheels in DIST; needs micromamba, mamba or conda
	test/provision.sh dist
	dist/build.sh all '$(DIST)' '$(VERSION)'

wheel: ## Build this machine's wheel in DIST, for pip or uv; needs micromamba, mamba or conda
	test/provision.sh dist
	dist/build.sh wheel '$(DIST)' '$(VERSION)'

demo: build ## Diagnose a bundled job that leaks
	bin/memphase demo

jaeger: ## Run Jaeger on loopback, with its pages at http://localhost:16686
	@test/jaeger/serve.sh

# With an empty cache, the tests that need PyTorch or a server are skipped. -short leaves out the browser, and repeats.
# Many tests wait for timers, so two packages share each core. make lint runs go vet.
check: ## Run the tests that need no root and no PyTorch, with the race detector
	CI= MEMPHASE_NO_ROOT=1 MEMPHASE_CACHE='$(CURDIR)/bin/check' $(RACE) GOGC=400 \
		go test -short -count 1 -vet off -p $$((2 * $$(nproc))) ./...

test: provision ## Run the tests, as root through sudo
	$(call test_all,,30m)

test-long: provision ## Run the tests, and the slow ones too
	test/provision.sh apptainer arm64 ucx torch-cuda-2.5 python39 python315 torch-2.1 torch-2.3 torch-2.4 torch-2.14 trl
	$(call test_all,-tags long,4h)
	$(RACE) $(GO_TEST) -p 1 -timeout 30m ./tracer/...

fuzz: provision ## Fuzz each parser, for FUZZTIME (1m)
	test/fuzz.sh

CASES ?= .
SEEDS ?= 0
LATE ?= 0
JOBS ?= 3

# Given no package, go test shows the output as it comes.
accuracy: provision ## Judge the verdicts on all examples; takes CASES, SEEDS, LATE, JOBS, WITH and KEEP
	@cd test/accuracy && $(GO_TEST) -timeout 0 -run '^TestAccuracy$$' -args \
		-cases '$(value CASES)' -seeds '$(SEEDS)' -late '$(LATE)' -jobs '$(JOBS)' -with '$(WITH)' -keep '$(abspath $(KEEP))'

gpu-check: ## Run the CUDA tests on a real GPU, with MEMPHASE_PYTHON or python3
	MEMPHASE_REAL_GPU=1 $(GO_TEST) -timeout 20m -v -run CUDA ./test/e2e

bench: build ## Measure what tracing costs, beside other tracers; takes BENCH, its flags
	test/provision.sh torch-cuda cuda-headers bench linux-headers
	go run -exec "'$(CURDIR)/test/as-root.sh'" ./bench $(BENCH)

lint: tools ## Check the Go, Python, C and shell
	go vet -tags long,guest,manual ./...
	$(TOOLS)/golangci-lint run
	cd test/deploy && $(TOOLS)/golangci-lint run
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	$(TOOLS)/mypy $(TYPED_PYTHON_FILES)
	$(TOOLS)/clang-format --dry-run --Werror $(C_FILES)
	$(TOOLS)/shellcheck $(SHELL_FILES)

format: tools ## Format the Go, Python and C
	$(TOOLS)/golangci-lint fmt
	cd test/deploy && $(TOOLS)/golangci-lint fmt
	$(TOOLS)/ruff check --select I --fix
	$(TOOLS)/ruff format
	$(TOOLS)/clang-format -i $(C_FILES)

generate: tools ## Rebuild the BPF objects and their Go bindings
	BPF2GO_CC=$(TOOLS)/clang BPF2GO_STRIP=$(TOOLS)/llvm-strip go generate ./bpf

check-generated: generate ## Fail if the committed BPF objects are out of date
	@! git status --porcelain -- $(GENERATED) | grep . || \
		{ echo 'These are out of date: run make generate, and commit them.' >&2; exit 1; }

provision: ## Install what the tests need in the cache (about 20 GB)
	test/provision.sh

tools: ## Install clang and the linters in the cache
	test/provision.sh tools
