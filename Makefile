# docs/development.md describes these targets and what they need.

# Every cargo command takes the whole workspace, so that they all share one build of the dependencies.
CARGO_FLAGS := --workspace --locked
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= localhost/bulkload:$(VERSION)
LAST_RELEASE := 7c1c0f3
PARTS := s3 hbase cassandra cassandra-4.1 cassandra-ring secure postgres mysql kubernetes
PYTHON := $(shell find e2e examples -name '*.py' -not -path '*/tests/*')

export AWS_EC2_METADATA_DISABLED := true

ifeq ($(ARCH),arm64)
TARGET := aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER ?= aarch64-linux-gnu-gcc
endif

.PHONY: build image demo generate lint test test-all test-cluster test-package test-upgrade soak bench

build:
	cargo build $(CARGO_FLAGS) --release $(TARGET:%=--target %) --bin bulkload --bin bulkload-operator --bin kubectl-bulkload

image: build
	STACK_ARCH=$(TARGET:aarch64-%=arm64) e2e/stack tool image/build target/$(TARGET:%=%/)release $(IMAGE) target/bulkload-image.tar

demo:
	cargo build $(CARGO_FLAGS)
	e2e/stack up s3 hbase cassandra mysql kubernetes
	e2e/stack exec e2e/demo

# The files that are made from the resource types, and the golden HFiles and SSTables.
generate:
	UPDATE_GENERATED=1 cargo test $(CARGO_FLAGS) --test generated
	UPDATE_GENERATED=1 cargo test $(CARGO_FLAGS) --lib golden

lint:
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	e2e/stack tool shellcheck --external-sources --check-sourced .ci/run e2e/demo e2e/package e2e/stack e2e/stack.d/node.sh image/*
	e2e/stack tool mypy --strict --ignore-missing-imports --cache-dir target/mypy $(PYTHON)
	e2e/stack tool helm lint --strict charts/bulkload

# The tests that stop a server go last, one at a time. The others mostly wait for servers, so four run at once.
# A failure's cause comes at the end of the log, where it survives when a long log is cut.
test: lint
	cargo build $(CARGO_FLAGS) --all-targets
	e2e/stack peers
	e2e/stack with $(PARTS) -- sh -c '\
		cargo test $(CARGO_FLAGS) --lib --bins --test generated && \
		cargo test $(CARGO_FLAGS) --test e2e -- --skip outage:: --test-threads 4 && \
		cargo test $(CARGO_FLAGS) --test e2e -- outage:: --test-threads 1'

# HBase 2.5 and a protected Cassandra 4.1, in a stack of their own. Then MySQL in place of MariaDB, and the tables
# that only Spark or a catalog makes.
test-all: test test-cluster test-package test-upgrade
	STACK_NAME=older STACK_OLDER=1 e2e/stack with s3 hbase cassandra cassandra-ring secure -- \
		cargo test $(CARGO_FLAGS) --test e2e -- hbase:: security::cassandra:: --skip ::outage:: --test-threads 4
	e2e/stack with cassandra mysql-9 -- env MYSQL_TCP_PORT=3307 cargo test $(CARGO_FLAGS) --test e2e -- relational::mysql::
	e2e/stack peers lake-spark lake-jars
	e2e/stack with iceberg -- cargo test $(CARGO_FLAGS) --test e2e -- input::lake:: --ignored --test-threads 1

# What the kubelet takes minutes to do to a pod, and a Kubernetes that has only IPv6.
test-cluster:
	cargo build $(CARGO_FLAGS)
	e2e/stack with s3 hbase kubernetes -- cargo test $(CARGO_FLAGS) --test e2e -- kubernetes::kubelet:: --ignored
	STACK_NAME=ipv6 STACK_IPV6=1 e2e/stack with s3 kubernetes -- \
		cargo test $(CARGO_FLAGS) --test e2e -- kubernetes::ipv6:: --ignored

test-package:
	e2e/package

# The release shares the build of the dependencies. Its own crates get another profile, which keeps them apart from ours.
test-upgrade: export RELEASE := $(CURDIR)/target/last-release
test-upgrade:
	mkdir -p "$$RELEASE"
	git archive $(LAST_RELEASE) | tar --extract --directory "$$RELEASE"
	cd "$$RELEASE" && cargo build $(CARGO_FLAGS) --config profile.dev.codegen-units=255 --bin bulkload --bin bulkload-operator
	cargo build $(CARGO_FLAGS)
	e2e/stack with s3 hbase kubernetes -- cargo test $(CARGO_FLAGS) --test e2e -- kubernetes::upgrade:: --ignored

soak: export SEEDS ?= 1-200
soak:
	cargo build $(CARGO_FLAGS) --bin bulkload
	e2e/stack with s3 hbase cassandra cassandra-ring -- \
		cargo test $(CARGO_FLAGS) --test e2e -- faults::soak:: history::model:: history::versions::after_each --test-threads 2 --nocapture
	cargo build $(CARGO_FLAGS)
	e2e/stack with s3 hbase kubernetes -- cargo test $(CARGO_FLAGS) --test e2e -- kubernetes::soak:: --ignored --nocapture

# docs/performance.md lists its variables.
bench: export STACK_NAME := bench
bench: export STACK_TUNING := bench
bench: $(if $(BULKLOAD_BINARIES),,build)
	cargo build $(CARGO_FLAGS) --bin bench
	$(if $(BULKLOAD_BINARIES),,cargo build $(CARGO_FLAGS) --release --bin plan-25tb)
	e2e/stack install
	e2e/stack peers engines jdbc scanners
	BULKLOAD_BINARIES=$(or $(BULKLOAD_BINARIES),target/release) CARGO_MANIFEST_DIR='$(CURDIR)/e2e' \
		e2e/stack with s3 -- target/debug/bench $(NAMES)
	e2e/stack tool e2e/src/bin/bench/chart.py target/bench.json >target/bench.svg
