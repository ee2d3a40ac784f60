"""A uvicorn that has lost a name on which the server depends is refused."""

import pytest
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from batchyard.client.datadir import DataDirectory
from batchyard.server import ServerError, ServerOptions, embedded_server


@pytest.mark.parametrize(("owner", "name"), [(uvicorn.Server, "main_loop"), (HttpToolsProtocol, "send_400_response")])
def test_the_server_does_not_start_and_names_what_is_gone(tmp_path, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    data = DataDirectory(tmp_path / "data")
    with (
        pytest.raises(ServerError, match=f"it has no {owner.__name__}.{name}"),
        embedded_server(ServerOptions(data, port=0, gpus="0")),
    ):
        pass
    assert not any(data.machine.iterdir()), "an agent was started"
