"""The lines that a user pastes, on a machine that has no Batchyard, and what tasks make of their variables."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import trustme

from batchyard.agent.launch.trust import ServerTrust
from batchyard.client import trust
from batchyard.client.errors import SettingsError
from batchyard.host.tls import certificates_in
from batchyard.intercept.bundles import SYSTEM_FILES, VARIABLES
from batchyard.model.settings import AgentSettings

OURS, SECOND, THEIRS = (trustme.CA().cert_pem.bytes().decode() for _ in range(3))


def paste(home, shell="sh", **variables):
    lines = [f"export {trust.CERTIFICATE}={trust.encode(OURS + SECOND)}", *trust.bundle_exports(), "env"]
    environment = {"PATH": os.defpath, "HOME": home, **variables}
    result = subprocess.run([shell, "-c", "\n".join(lines)], env=environment, capture_output=True, text=True)
    found = dict(line.split("=", 1) for line in result.stdout.splitlines())
    return {name: found[name] for name in VARIABLES}


def held_by(file):
    return set(certificates_in(Path(file).read_text()))


@pytest.mark.parametrize("shell", [name for name in ("sh", "bash", "zsh") if shutil.which(name, path=os.defpath)])
def test_the_bundle_keeps_the_systems_authorities_and_the_users_own(tmp_path, shell):
    (own := tmp_path / "my own.pem").write_text(THEIRS.strip())
    (bundle,) = set(paste(tmp_path / "a 'home'", shell, REQUESTS_CA_BUNDLE=own).values())
    system = set().union(*(held_by(file) for file in SYSTEM_FILES if os.path.exists(file)))
    assert held_by(bundle) == system | {OURS, SECOND, THEIRS}


def test_pasting_again_makes_no_further_bundle(tmp_path):
    first = paste(tmp_path)
    assert paste(tmp_path, **first) == first
    assert len(os.listdir(tmp_path / ".cache/batchyard")) == 1


def test_a_home_that_cannot_be_written_leaves_each_choice_as_it_was():
    earlier = {name: f"/{name}.pem" for name in VARIABLES}
    assert paste("/dev/null", **earlier) == earlier


def test_a_certificate_that_was_cut_short_is_named():
    word = trust.encode(OURS + SECOND)
    assert trust.decode(word) == OURS + SECOND
    for damaged in (word[:-1], word[:-40], "é", ","):
        with pytest.raises(SettingsError, match=trust.CERTIFICATE):
            trust.decode(damaged)


def test_a_task_trusts_the_server_unless_it_chooses_its_own_authorities(tmp_path):
    agent = ServerTrust(tmp_path / "trust")
    assert agent.variables({}) == {}
    agent.configure(AgentSettings(server_authority=OURS))
    given = agent.variables({})
    assert given.keys() == set(VARIABLES)
    assert held_by(given["SSL_CERT_FILE"]) > {OURS}
    # The submitter's bundle may not be on this machine.
    assert agent.variables(paste(tmp_path)) == given
    assert agent.variables({"CURL_CA_BUNDLE": "/mine.pem"}) == {}
    assert agent.variables({"NODE_EXTRA_CA_CERTS": "/mine.pem"}).keys() == set(VARIABLES) - {"NODE_EXTRA_CA_CERTS"}
