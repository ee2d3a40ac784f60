# Each target sets up the virtual environment that it needs. To choose the interpreter: make PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin
SDK14_BIN := .venv-sdk14/bin
SDK16_BIN := .venv-sdk16/bin
FRAMEWORKS_BIN := .venv-frameworks/bin
AZ_BIN := .venv-az/bin
AIRFLOW_BIN := .venv-airflow/bin
SNAKEMAKE_BIN := .venv-snakemake/bin
SLURM_CLIENTS_BIN := .venv-slurm-clients/bin
PEERS_BIN := .venv-peers/bin
RELEASED_BIN := .venv-released/bin
LAST_RELEASE := 998c8a6
OFFLINE := tests/support/offline.sh
INSTALL := -m pip install --quiet --disable-pip-version-check
NPM := npm --no-audit --no-fund --no-update-notifier --ignore-scripts --loglevel=error
REQUIREMENTS := pyproject.toml constraints/batchyard.txt
AZURITE := .node/has-azurite
SLURM := .slurm/has-slurm
QUICK_CLIENTS := .venv-az/has-az .node-client/has-sdk .venv-slurm-clients/has-clients

.PHONY: run test test-sdk14 test-sdk16 test-install test-mpi test-frameworks test-files test-containers test-clients
.PHONY: test-web test-quick-clients test-cluster simulate check bench bench-soak bench-failure bench-transfer bench-cluster outside-tools
.PHONY: test-cgroups test-slow test-quick-frameworks test-quick-cluster chaos chaos-cluster test-slurm test-quick-slurm bench-slurm test-upgrade
# Targets share an environment, and two pips must not write to it at once.
.NOTPARALLEL:
# The tests start thousands of processes, and each would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

# On a data directory of its own, so that trying Batchyard leaves no server and no job behind.
run: .venv/has-runtime
	@data=$$(mktemp -d) || exit; \
	trap '$(BIN)/batchyard stop --data "$$data" >/dev/null && rm -rf "$$data"' EXIT; trap 'exit 130' HUP INT TERM; \
	$(BIN)/batchyard run --data "$$data" examples/stdlib-lines/job.yaml

test: .venv/has-test
	$(BIN)/pytest -n 4 --dist worksteal -m "not slow"

test-slow: .venv/has-test
	$(BIN)/pytest -n 4 --dist worksteal -m slow --timeout 300

test-sdk14: .venv/has-runtime .venv-sdk14/has-sdk
	BATCHYARD_TEST_PYTHON="$(CURDIR)/$(BIN)/python" $(SDK14_BIN)/pytest --confcutdir=tests/sdk14 tests/sdk14
	BATCHYARD_TEST_PYTHON="$(CURDIR)/$(BIN)/python" $(SDK14_BIN)/pytest tests/compatibility/sdk14_surface.py

test-sdk16: .venv/has-runtime .venv-sdk16/has-sdk
	BATCHYARD_TEST_PYTHON="$(CURDIR)/$(BIN)/python" $(SDK16_BIN)/pytest tests/sdk16 tests/compatibility/test_sdk_surface.py

test-install: .venv/has-test
	$(BIN)/pytest -n 2 tests/install

test-upgrade: .venv/has-test .venv-released/has-release
	BATCHYARD_TEST_RELEASED_PYTHON="$(CURDIR)/$(RELEASED_BIN)/python" $(BIN)/pytest tests/formats/live_upgrade.py

test-mpi: .venv/has-test
	$(BIN)/pytest tests/mpi

# The Hugging Face example's model is fetched first, as the tests have no route out.
test-frameworks: .venv-frameworks/has-frameworks
	$(FRAMEWORKS_BIN)/hf download --quiet sentence-transformers/all-MiniLM-L6-v2 \
		config.json model.safetensors tokenizer.json tokenizer_config.json special_tokens_map.json vocab.txt
	$(OFFLINE) $(FRAMEWORKS_BIN)/pytest tests/frameworks

test-quick-frameworks: .venv-frameworks/has-frameworks
	$(OFFLINE) $(FRAMEWORKS_BIN)/pytest tests/frameworks -m "not slow"

test-files: .venv/has-test $(AZURITE)
	$(BIN)/pytest tests/files

test-containers: .venv/has-test
	$(BIN)/pytest tests/containers --ignore tests/containers/test_intercept.py --ignore tests/containers/test_tls.py
	$(OFFLINE) $(BIN)/pytest tests/containers/test_intercept.py tests/containers/test_tls.py

test-cgroups: .venv/has-test
	tests/support/guest.sh env BATCHYARD_TEST_ENFORCEMENT=cgroup \
		$(BIN)/python -m pytest -p no:cacheprovider --timeout 300 -k cgroup tests/engines/agent/test_memory.py
	tests/support/guest.sh --systemd $(BIN)/python -m pytest -p no:cacheprovider --timeout 1200 tests/systemd
	tests/support/guest.sh env BATCHYARD_TEST_YAMA=1 \
		$(BIN)/python -m pytest -p no:cacheprovider --timeout 300 -k descendant tests/engines/agent/test_stacks.py

test-web: .venv/has-test
	$(BIN)/pytest -n 2 tests/web

test-quick-clients: .venv/has-test $(QUICK_CLIENTS)
	$(OFFLINE) $(BIN)/pytest tests/clients --ignore tests/clients/test_airflow.py --ignore tests/clients/workflows \
		--ignore tests/clients/slurm/test_snakemake.py

test-clients: .venv/has-test $(QUICK_CLIENTS) .venv-airflow/has-airflow .venv-snakemake/has-snakemake
	$(OFFLINE) $(BIN)/pytest -n 2 tests/clients

# The nodes hold all scenes at once, and Slurm is told not to put off new and requeued jobs.
SLURM_TUNING := FirstJobId=10001 AuthInfo=cred_expire=15 SchedulerParameters=batch_sched_delay=0,sched_interval=1
test-quick-slurm: SLURM_TESTS = -m "not slow"
test-slurm test-quick-slurm: .venv/has-test $(SLURM)
	NODE_CPUS=16 TUNING="$(SLURM_TUNING)" tests/support/slurm.sh $(BIN)/pytest --timeout 300 tests/slurm/debian $(SLURM_TESTS)

CLUSTER_TESTS = $(OFFLINE) $(BIN)/pytest --timeout 300
# These mostly wait for leases, so they run beside the others, on a network of their own.
CLUSTER_FAULTS = tests/cluster/test_faults.py
test-quick-cluster: CLUSTER_TESTS += -m "not slow"
test-cluster: .venv-slurm-clients/has-clients
test-cluster test-quick-cluster: .venv/has-test .venv/has-ray .venv-frameworks/has-frameworks
	BATCHYARD_TEST_ENGINE=ray $(OFFLINE) $(BIN)/pytest -n 3 tests/engines
	$(CLUSTER_TESTS) $(CLUSTER_FAULTS) & $(CLUSTER_TESTS) tests/cluster --ignore $(CLUSTER_FAULTS); rest=$$?; wait $$! && exit $$rest

# To repeat a run: make chaos SEED=7 KILLS=300
CHAOS = $(BIN)/python -m tests.chaos $(if $(SEED),--seed $(SEED)) $(if $(KILLS),--kills $(KILLS))
chaos: .venv/has-test
	$(CHAOS)

chaos-cluster: .venv/has-test .venv/has-ray
	$(OFFLINE) $(CHAOS) --cluster

simulate: .venv/has-test
	$(BIN)/python -m tests.simulator 1 10000 --jobs "$$(nproc)"

check: .venv/has-check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-test .venv-peers/has-peers $(AZURITE)
	$(BIN)/python -m bench

bench-soak: .venv/has-runtime
	$(BIN)/python -m bench soak

bench-failure: .venv-frameworks/has-frameworks
	$(OFFLINE) $(FRAMEWORKS_BIN)/python -m bench.failure

bench-transfer: .venv/has-runtime
	$(BIN)/python -m bench.transfer

bench-cluster: .venv/has-ray
	$(OFFLINE) $(BIN)/python -m bench.cluster

bench-slurm: .venv/has-test $(SLURM)
	$(BIN)/python -m bench.slurm

# What .ci/run needs apart from .venv, so that it can be installed while tests run there.
outside-tools: $(SLURM) .venv-sdk14/has-sdk .venv-sdk16/has-sdk $(AZURITE) $(QUICK_CLIENTS) .venv-frameworks/has-frameworks

# pip is the last thing that venv writes, so an environment that was left half made is made again.
$(BIN)/pip $(SDK14_BIN)/pip $(SDK16_BIN)/pip $(FRAMEWORKS_BIN)/pip $(AZ_BIN)/pip $(AIRFLOW_BIN)/pip $(SNAKEMAKE_BIN)/pip $(SLURM_CLIENTS_BIN)/pip $(PEERS_BIN)/pip $(RELEASED_BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Batchyard needs Python 3.11 or newer, which '$(PYTHON)' is not. Try: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/has-runtime: $(REQUIREMENTS) | $(BIN)/pip
	$(BIN)/python $(INSTALL) --constraint constraints/batchyard.txt --editable .
	@touch $@

.venv/has-test .venv/has-check .venv/has-ray: .venv/has-%: $(REQUIREMENTS) | $(BIN)/pip
	$(BIN)/python $(INSTALL) --constraint constraints/batchyard.txt --editable '.[$*]'
	@touch $@ .venv/has-runtime

.venv-sdk14/has-sdk .venv-sdk16/has-sdk: .venv-%/has-sdk: constraints/%.txt | .venv-%/bin/pip
	$(@D)/bin/python $(INSTALL) --constraint $< azure-batch pytest pytest-timeout
	@touch $@

.venv-frameworks/has-frameworks: $(REQUIREMENTS) constraints/frameworks.txt | $(FRAMEWORKS_BIN)/pip
	$(FRAMEWORKS_BIN)/python $(INSTALL) --constraint constraints/batchyard.txt --constraint constraints/frameworks.txt \
		--editable . pytest pytest-timeout tensorflow-cpu jax torch transformers accelerate lightning
	@touch $@

.venv-slurm-clients/has-clients: constraints/slurm-clients.txt | $(SLURM_CLIENTS_BIN)/pip
	$(SLURM_CLIENTS_BIN)/python $(INSTALL) --constraint $< submitit hydra-submitit-launcher dask-jobqueue
	@touch $@

# It comes from git's history, which a shallow clone lacks.
.venv-released/has-release: | $(RELEASED_BIN)/pip
	git archive --output $(@D)/release.tar.gz --prefix release/ $(LAST_RELEASE)
	$(RELEASED_BIN)/python $(INSTALL) --constraint constraints/batchyard.txt $(@D)/release.tar.gz
	@touch $@

.venv-peers/has-peers: constraints/peers.txt | $(PEERS_BIN)/pip
	$(PEERS_BIN)/python $(INSTALL) --constraint $< hyperqueue ray distributed psutil uvloop
	@touch $@

# These three files list all that is installed. Following the dependencies would add the SDK of every Azure service.
.venv-az/has-az: constraints/az.txt | $(AZ_BIN)/pip
	$(AZ_BIN)/python $(INSTALL) --no-compile --no-deps --requirement $<
	@touch $@

.venv-airflow/has-airflow: constraints/airflow.txt | $(AIRFLOW_BIN)/pip
	$(AIRFLOW_BIN)/python $(INSTALL) --no-compile --no-deps --requirement $<
	@touch $@

.venv-snakemake/has-snakemake: constraints/snakemake.txt | $(SNAKEMAKE_BIN)/pip
	$(SNAKEMAKE_BIN)/python $(INSTALL) --no-compile --no-deps --requirement $<
	@touch $@

.node-client/has-sdk: tests/clients/javascript/package.json tests/clients/javascript/package-lock.json
	mkdir -p $(@D) && cp $^ $(@D)
	$(NPM) ci --prefix $(@D)
	@touch $@

# Unpacked with what it needs, and not installed: that would start services, and put a real sbatch on every PATH.
$(SLURM):
	mkdir -p $(@D)/packages/partial
	apt-get update -qq
	apt-get install -qq --download-only --reinstall --no-install-recommends -o Dir::Cache::archives="$(CURDIR)/$(@D)/packages" \
		slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core
	for package in $(@D)/packages/*.deb; do dpkg --extract "$$package" $(@D) || exit; done
	rm -r $(@D)/packages
	@touch $@

$(AZURITE):
	$(NPM) install --prefix $(@D) --no-package-lock --save-exact azurite@3.35.0
	@touch $@
