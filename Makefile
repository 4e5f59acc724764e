SCRIPTS := .ci/run scripts/* testcontainers/with-docker testcontainers/images

.PHONY: demo test check lint bench

## Counts page views from an in-process broker into a throwaway Redis. Needs neither Docker nor Java.
demo:
	@scripts/setup build demo
	cargo build --locked --bin pfpipe --example demo
	@cargo run --locked --quiet --example demo

## Everything: lint, unit tests, and tests on real servers in containers.
test: check
	cargo test --locked --test servers --no-run
	testcontainers/with-docker cargo test --locked --test servers -- --test-threads 4

## The quick loop, with no containers.
check: lint
	cargo test --locked --lib --test offline
	cargo test --locked --doc

lint:
	@scripts/setup build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources $(SCRIPTS)

## pfpipe beside its peers. BENCH passes arguments, as in: make bench BENCH="--records 1000000 rust"
bench:
	@scripts/setup build flink
	cargo build --locked --release --bin pfpipe --example bench --example peer-plain --example peer-tuned
	testcontainers/with-docker cargo run --locked --release --quiet --example bench -- $(BENCH)
