# `demo`, `test` and `dist` need only Rust, make and a C compiler. The other targets
# also need micromamba, with which they install their tools outside the checkout.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tiltyard
TARGET := $(or $(CARGO_TARGET_DIR),target)
export TILTYARD_TOOLS := $(CACHE)/tools
BIN := $(TILTYARD_TOOLS)/bin
# Named after what it installs, so that a change to the lists installs again.
TOOLS := $(TILTYARD_TOOLS)/.installed-$(firstword $(shell cat tools/*.txt | cksum))
VLLM := $(CACHE)/vllm/.installed-$(firstword $(shell cksum <tools/cpu-vllm))
TEST := cargo test --locked --workspace

VERSION = $(lastword $(subst @, ,$(shell cargo pkgid tiltyard)))

.PHONY: demo test dist interop chaos smollm3 vllm gpu lint bench fixtures snapshot tools

demo:
	cargo build --locked
	$(TARGET)/debug/tiltyard demo --report $(TARGET)/verdict.html

test:
	$(TEST)

dist:
	cargo build --locked --release
	tools/pack $(TARGET)/release $(TARGET)/dist/tiltyard-$(VERSION)-$(shell uname -m)-linux.tar.gz

interop: $(TOOLS)
	LD_LIBRARY_PATH="$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/nvidia/cuda_nvrtc/lib" \
		$(TEST) $(or $(ONLY),interop) -- --ignored --nocapture

chaos: $(TOOLS)
	$(TEST) the_long_run -- --ignored --nocapture --test-threads 1

smollm3: $(TOOLS)
	$(TEST) smollm3::$(ONLY) -- --ignored --nocapture --test-threads 1

vllm: $(TOOLS) $(VLLM)
	TILTYARD_VLLM=$(CACHE)/vllm/bin/vllm $(TEST) $(or $(ONLY),vllm::real) -- --ignored --nocapture --test-threads 1

gpu:
	cargo test --locked --release -p tiltyard-kernels -- --include-ignored --nocapture --test-threads 1

lint: $(TOOLS)
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/cargo-machete
	$(BIN)/cargo-deny --locked check licenses sources
	$(BIN)/buf lint proto
	$(BIN)/buf breaking proto --against proto/snapshot.binpb
	$(BIN)/node $(TILTYARD_TOOLS)/lib/node_modules/eslint/bin/eslint.js eslint.config.mjs services/gateway/console
	$(BIN)/node $(BIN)/prettier --check services/gateway/console
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

bench: $(TOOLS)
	cargo build --locked --release --bins --examples
	HF_HUB_DISABLE_PROGRESS_BARS=1 $(BIN)/python -m bench \
		--programs $(TARGET)/release --work $(CACHE)/bench \
		--llama-cpp "$(LLAMA_CPP)" --ik-llama-cpp "$(IK_LLAMA_CPP)" $(ONLY)

fixtures: $(TOOLS)
	$(BIN)/python integration-tests/fixtures/make_fixtures.py

# Before a release: what every later version must still accept.
snapshot: $(TOOLS)
	$(BIN)/buf build proto --exclude-source-info --output proto/snapshot.binpb
	$(TEST) write_this_versions_stored_data -- --ignored

tools: $(TOOLS)

$(TOOLS):
	@command -v micromamba >/dev/null || { echo "This needs micromamba: https://mamba.readthedocs.io" >&2; exit 1; }
	rm -rf $(TILTYARD_TOOLS)
	micromamba create --yes --quiet --prefix $(TILTYARD_TOOLS) --channel conda-forge --file tools/conda.txt
	$(BIN)/pip install --quiet --requirement tools/pip.txt
	PATH=$(BIN):$$PATH npm install --global --prefix $(TILTYARD_TOOLS) --silent $$(cat tools/npm.txt)
	$(BIN)/python -m venv $(TILTYARD_TOOLS)/chaiverse
	$(TILTYARD_TOOLS)/chaiverse/bin/pip install --quiet --requirement tools/chaiverse.txt
	tools/debian-nats bookworm $(BIN)/nats-server-2.9
	tools/debian-nats trixie $(BIN)/nats-server-oldest
	tools/debian-nats testing $(BIN)/nats-server-newest
	touch $@

$(VLLM): | $(TOOLS)
	tools/cpu-vllm $(CACHE)/vllm
	touch $@
