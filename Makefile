export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo cluster-demo test local-test cluster-test alerts-test lint bench local-bench scale-bench rivals-bench soak simulator-soak cluster-soak fuzz generate envoy test-tools

demo: envoy
	cargo run --locked --quiet --package laneway -- demo

cluster-demo:
	scripts/with-cluster scripts/cluster-demo

# The cluster tests that run alone mostly wait, so the local tests run beside those. The others need both cores.
test: envoy test-tools
	cargo test --locked --workspace --no-run
	$(MAKE) --jobs 2 local-test cluster-test ONLY=::alone_
	scripts/with-cluster sh -c '$(TOGETHER_ON_CLUSTER)'
	$(MAKE) alerts-test

# Most tests wait on other processes, so more of them run at once than there are cores.
local-test: envoy test-tools
	cargo test --locked --workspace -- --test-threads 4

# The lab has no route out, so everything is built first. ONLY=name runs some of the tests.
# The soak is last, since Kubernetes' own controllers are slow for a while after it has restarted the API server.
ON_CLUSTER := cargo test --frozen --workspace --test cluster -- --test-threads 5
TOGETHER_ON_CLUSTER := $(ON_CLUSTER) --skip ::alone_ --skip soak:: && $(ON_CLUSTER) soak::
ALL_ON_CLUSTER := $(ON_CLUSTER) ::alone_ && $(TOGETHER_ON_CLUSTER)
cluster-test: test-tools crates/cli/web/node_modules
	cargo test --locked --workspace --test cluster --no-run
	scripts/with-cluster sh -c '$(if $(ONLY),$(ON_CLUSTER) $(ONLY),$(ALL_ON_CLUSTER))'

soak: simulator-soak cluster-soak

simulator-soak:
	LANEWAY_SIM_SEEDS=$${LANEWAY_SIM_SEEDS:-0..100000} cargo test --locked --release --package laneway-engine --lib

# A StatefulSet replaces its pods one by one on the way to its gate, and several faults can hold it up meanwhile.
cluster-soak:
	LANEWAY_SOAK_RELEASES=200 LANEWAY_TEST_PATIENCE=360 $(MAKE) cluster-test ONLY="soak:: --nocapture"

# Each target runs for FUZZ_SECONDS.
fuzz:
	scripts/fuzz

LAB_TOOLS ?= .tools/lab
alerts-test:
	lab/tools --clients $(LAB_TOOLS)
	$(LAB_TOOLS)/bin/promtool test rules monitoring/alerts-test.yaml

lint: crates/cli/web/node_modules
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test cluster -- -D warnings
	shellcheck .ci/run scripts/await-definitions scripts/fetch-* scripts/with-cluster scripts/cluster-demo scripts/fuzz lab/image lab/packages lab/lab lab/node lab/stand-ins lab/tools
	luacheck --quiet crates
	npm --prefix crates/cli/web run --silent lint

crates/cli/web/node_modules: crates/cli/web/package-lock.json
	npm --prefix crates/cli/web ci --ignore-scripts --no-audit --no-fund --prefer-offline

# ONLY="abort 1000" takes some of the measures on a cluster, at some of the sizes.
bench:
	$(MAKE) --keep-going local-bench scale-bench rivals-bench

local-bench: envoy
	cargo bench --locked --package laneway-planner --bench judge
	cargo bench --locked --package laneway --no-fail-fast --bench abort --bench dashboard --bench inputs --bench policy --bench throughput

scale-bench: envoy
	cargo bench --locked --package laneway --bench scale --no-run
	LAB_NO_NODE=1 scripts/with-cluster cargo bench --frozen --package laneway --bench scale -- $(ONLY)

# ARGO_ROLLOUTS and FLAGGER are the absolute paths of those controllers' programs.
rivals-bench:
	cargo bench --locked --package laneway --bench scale -- rivals

# The chart's definitions, the field reference and the table of routers in the docs, and the golden files.
generate:
	LANEWAY_WRITE_GENERATED=1 cargo test --locked --workspace -- the_chart_has the_docs_have its_golden_file

envoy:
	@scripts/fetch-envoy

test-tools:
	@scripts/fetch-test-tools
