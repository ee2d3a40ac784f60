import subprocess
import sys

import pytest

from batchyard.client.datadir import DataDirectory
from tests.api.access.work import OWN, refusal
from tests.fuzz.caller import Caller
from tests.support.background import stop_background


@pytest.mark.slow
def test_only_an_administrator_ends_a_pause(own_server):
    ada, data = own_server.add_user("ada"), DataDirectory(own_server.data)
    own_server.stop()
    data.stop_mark.touch()
    try:
        # It returns once the server, which it leaves in the background, is ready.
        subprocess.run([sys.executable, "-m", "batchyard.server", data.path], stdout=subprocess.PIPE, check=True)
        ada.endpoint = own_server.endpoint = data.credentials().endpoint
        assert refusal(Caller(ada).send("POST", f"{OWN}/resume")) == (403, "Forbidden")
        assert [Caller(user).send("POST", f"{OWN}/resume").status for user in (own_server, ada)] == [204, 204]
    finally:
        stop_background(data.path)
