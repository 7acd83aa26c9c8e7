export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test lint bench envoy

demo: envoy
	cargo run --locked --quiet --package laneway -- demo

# Most tests wait on other processes, so more of them run at once than there are cores.
test: envoy
	cargo test --locked --workspace -- --test-threads 4

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run scripts/fetch-envoy

bench: envoy
	cargo bench --locked --package laneway

envoy:
	@scripts/fetch-envoy
