# build, test, demo and dist need no Python. docs/development.md describes every target.

# Tools, exported models and sample sets; safe to delete.
export QTOOL_CACHE ?= $(CURDIR)/interop/.cache

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOBUILD := CGO_ENABLED=0 go build -trimpath -ldflags "-X qtool/internal/cli.version=$(VERSION)"
PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64 windows-arm64

GOLANGCI_VERSION := v2.12.2
GOLANGCI := $(QTOOL_CACHE)/bin/golangci-lint
VENV := $(QTOOL_CACHE)/venv
NEWEST := $(QTOOL_CACHE)/venv-newest
NODE_TOOLS := $(QTOOL_CACHE)/node
PYTHON := cd interop && $(VENV)/bin/python

.PHONY: build test golden test-race test-tiers test-arm64 lint lint-go lint-python lint-page demo generate \
	node-tools venv venv-newest lock interop interop-full bench bench-accuracy bench-techniques bench-costs bench-llm dist dist-check

build:
	$(GOBUILD) -o bin/ ./cmd/...

test:
	go test ./...

golden:
	go test ./internal/cli -run TestGolden -update

test-race:
	go test -race ./...

# `test` takes the best tier that the CPU has; this takes the lower ones.
test-tiers:
	QTOOL_KERNELS=avx2 go test -count=1 ./...
	QTOOL_KERNELS=go go test -count=1 ./...

# Needs qemu-aarch64, from Debian's qemu-user. An emulated test cannot start itself as another process.
# The second CPU lacks the dot-product extension, and leaves out the slow tests that take no other path on it.
test-arm64: PACKAGES ?= ./internal/kernels ./internal/ops ./internal/engine
test-arm64: EMULATED = GOARCH=arm64 go test -count=1 -vet=off -exec qemu-aarch64 $(PACKAGES)
test-arm64:
	QEMU_CPU=neoverse-n1 $(EMULATED) -skip '^TestProcess'
	QEMU_CPU=cortex-a72 $(EMULATED) -skip '^TestProcess|FiniteDifferences|LinearInNodes|Winograd|InBands'

# The assembly generators are a module of their own.
generate:
	go generate ./...
	go generate -C internal/kernels/gen ./...

lint: lint-go lint-python lint-page

lint-go: $(GOLANGCI)
	$(GOLANGCI) run ./...
	cd internal/kernels/gen && $(GOLANGCI) run ./...

lint-python: venv
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

lint-page: node-tools
	cd internal/report/page && $(NODE_TOOLS)/node_modules/.bin/biome ci --error-on-warnings && $(NODE_TOOLS)/node_modules/.bin/tsc

node-tools:
	@cmp -s interop/package-lock.json $(NODE_TOOLS)/installed.json || { \
		mkdir -p $(NODE_TOOLS) && cp interop/package.json interop/package-lock.json $(NODE_TOOLS) && \
		npm ci --prefix $(NODE_TOOLS) --ignore-scripts --no-audit --no-fund && \
		cp interop/package-lock.json $(NODE_TOOLS)/installed.json; }

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

demo: build
	mkdir -p out
	bin/qtool prepare demo/fashion.onnx --data demo/calib.npz -o out/fashion.prepared.onnx
	bin/qtool calibrate out/fashion.prepared.onnx --data demo/calib.npz -o out/fashion.stats
	bin/qtool convert out/fashion.prepared.onnx --stats out/fashion.stats -o out/fashion.int8.onnx
	bin/qtool compare demo/fashion.onnx out/fashion.int8.onnx --data demo/eval.npz --labels demo/labels.npy

# The environment keeps a copy of the pins that it was made from, so a new checkout does not rebuild it.
venv:
	@cmp -s interop/requirements.txt $(VENV)/requirements.txt || { \
		python3 -m venv $(VENV) && \
		$(VENV)/bin/pip install --quiet $$(grep '^uv==' interop/requirements.txt) && \
		$(VENV)/bin/uv pip sync --python $(VENV) interop/requirements.txt && \
		cp interop/requirements.txt $(VENV)/requirements.txt; }

# The newest runtimes cannot share an environment with the pinned ones. Their packages are for Linux on x86-64.
venv-newest: venv
	@cmp -s interop/requirements-newest.txt $(NEWEST)/requirements.txt || { \
		$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(NEWEST) && \
		$(VENV)/bin/uv pip sync --python $(NEWEST) interop/requirements-newest.txt && \
		cp interop/requirements-newest.txt $(NEWEST)/requirements.txt; }

# Without openvino-telemetry, OpenVINO and NNCF have nothing to report usage with.
lock: venv
	$(VENV)/bin/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--no-emit-package openvino-telemetry --custom-compile-command 'make lock' \
		interop/requirements.in -o interop/requirements.txt
	$(VENV)/bin/uv pip compile --quiet --python-platform x86_64-manylinux_2_36 --python-version 3.11 --no-annotate \
		--custom-compile-command 'make lock' interop/requirements-newest.in -o interop/requirements-newest.txt

interop: venv-newest node-tools
	$(PYTHON) -m pytest -m 'not full' $(ARGS)

interop-full: venv-newest node-tools
	$(PYTHON) -m pytest $(ARGS)

bench: venv
	@$(PYTHON) -m bench.speed $(ARGS)

bench-llm: venv
	@$(PYTHON) -m bench.llm $(ARGS)

bench-accuracy: venv
	@$(PYTHON) -m bench.accuracy $(ARGS)

bench-techniques: venv
	@$(PYTHON) -m bench.techniques $(ARGS)

bench-costs: venv
	@$(PYTHON) -m bench.costs $(ARGS)

dist:
	rm -rf dist
	$(MAKE) $(addprefix archive-,$(PLATFORMS))
	cd dist && shasum -a 256 qtool-* > SHA256SUMS

archive-%: NAME = qtool-$(VERSION)-$*
archive-%:
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) $(GOBUILD) -o dist/$(NAME)/ ./cmd/...
	cp -R LICENSE README.md docs dist/$(NAME)/
	cd dist && $(if $(filter windows-%,$*),zip -qr $(NAME).zip,tar -czf $(NAME).tar.gz) $(NAME)
	rm -r dist/$(NAME)

# Unpacks this machine's archive outside the checkout, and quantizes the demo there with an empty environment.
dist-check: HOST = $(shell go env GOOS)-$(shell go env GOARCH)
dist-check:
	$(MAKE) archive-$(HOST)
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && \
	tar -xzf dist/qtool-$(VERSION)-$(HOST).tar.gz -C "$$scratch" --strip-components 1 && \
	cp demo/* "$$scratch" && cd "$$scratch" && \
	env -i ./qtool --version | grep -F '$(VERSION)' && \
	env -i ./qtool-ort < /dev/null && rm qtool-ort && \
	env -i ./qtool quantize fashion.onnx --data calib.npz -o int8.onnx && \
	env -i ./qtool compare fashion.onnx int8.onnx --data eval.npz --min-sqnr 20
