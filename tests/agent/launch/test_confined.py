"""What an agent does for an untrusted user, as far as that shows without root."""

import asyncio
import os
import ssl

import pytest

from batchyard.agent.launch.interception import Interception
from batchyard.agent.requests.accounts import _check
from batchyard.client.datadir import DataDirectory
from batchyard.model.protocol.folders import CheckAccount
from batchyard.model.protocol.messages import Launch, Welcome
from batchyard.server.authority import Authority


def test_an_agent_that_is_not_root_can_use_no_account(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "only root can change users" in _check(CheckAccount(name="nobody", server_uid=0), tmp_path, set()).unusable


@pytest.mark.parametrize("is_confined", [False, True])
def test_a_file_that_a_task_names_is_read_only_for_a_trusted_user(tmp_path, is_confined):
    certificate = Authority(DataDirectory(tmp_path), "other").root
    (named := tmp_path / "named.pem").write_text(certificate)
    place = {"node_id": "n", "directory": "d", "arguments": [], "environment": {}, "directory_variables": {}}
    launch = Launch(order=1, **place, intercept_credential="credential", is_confined=is_confined)

    async def bundle():
        interception = Interception(tmp_path / "authorities")
        interception.configure(Welcome(session="s", environment={"AZ_BATCH_ACCOUNT_NAME": "account"}))
        path = interception.variables(launch, {"SSL_CERT_FILE": str(named)})["SSL_CERT_FILE"]
        await asyncio.sleep(0)  # The proxy starts, and so closes its socket when it is cancelled.
        return ssl.create_default_context(cafile=path).get_ca_certs(binary_form=True)

    assert (ssl.PEM_cert_to_DER_cert(certificate) in asyncio.run(bundle())) is not is_confined
