"""Whole programs under `batchyard intercept`. Those with containers need root, Podman, runc and a static BusyBox."""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.containers.podman import Podman, Registry
from tests.support.server import ServerProcess


@pytest.fixture(scope="session")
def venv(pytestconfig):
    return (pytestconfig.rootpath / ".venv-snakemake").resolve()


@pytest.fixture(scope="session")
def directory():
    """Its name is short enough for Podman."""
    with tempfile.TemporaryDirectory(prefix="batchyard-") as name:
        yield Path(name)


@pytest.fixture(scope="session")
def podman(directory, venv):
    """Each container borrows this machine's programs and Snakemake's environment, so no image has to be fetched."""
    with Registry() as registry:
        podman = Podman(directory, registry)
    python = (venv / "bin/python").resolve().parents[1]
    volumes = [f"{path}:{path}:ro" for path in dict.fromkeys(("/usr", str(python), str(venv)))]
    settings = Path(podman.variables["CONTAINERS_CONF"])
    settings.write_text(settings.read_text().replace("[containers]", f"[containers]\nvolumes = {volumes}"))
    yield podman
    podman("rm", "--all", "--force", "--time=0")


@pytest.fixture(scope="session")
def server(directory, podman):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in podman.variables.items():
            patch.setenv(name, value)
        with ServerProcess(directory / "data") as server:
            yield server


@pytest.fixture(scope="session")
def no_probes(server):
    """Were `intercept` to leave its variables out, azure-identity would ask here, and no cloud's metadata address."""
    return {"AZURE_POD_IDENTITY_AUTHORITY_HOST": server.endpoint}


@pytest.fixture(scope="session")
def image(directory, podman, venv, no_probes):
    root = directory / "root"
    for folder in ("tmp", "tools", "etc"):
        (root / folder).mkdir(parents=True)
    for link in ("bin", "lib", "lib64"):
        (root / link).symlink_to(f"usr/{link}")
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/bash\n")
    # Each of Snakemake's tasks first installs the storage plugin, which is there already, from an index out of reach.
    (root / "tools/pip").write_text("#!/bin/sh\n")
    (root / "tools/pip").chmod(0o755)
    with tarfile.open(directory / "root.tar", "w") as archive:
        archive.add(root, ".")
    variables = {"PATH": os.pathsep.join(("/tools", str(venv / "bin"), "/usr/bin"))} | no_probes
    changes = [f"--change=ENV {name}={value}" for name, value in variables.items()]
    podman("import", *changes, directory / "root.tar", "localhost/borrowed")
    return "localhost/borrowed"


@pytest.fixture
def intercepted(run_client, no_probes):
    def run(*command, **variables):
        return run_client(sys.executable, "-m", "batchyard", "intercept", "--", *command, **no_probes | variables)

    return run
