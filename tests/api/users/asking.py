"""Requests with one user's key."""

import pytest

from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client

USERS = "/batchyard/v1/users"


def client_of(server):
    return Client(Credentials(server.endpoint, server.account, server.key))


def ask(server, method, path, body=None, **query):
    with client_of(server) as client:
        reply = client.request(method, path, body=body, query=query)
    return reply.json() if reply.content else None


def refusal(server, *request, **query):
    with pytest.raises(RefusedError) as refused:
        ask(server, *request, **query)
    return refused.value


def name_of(server):
    return ask(server, "GET", "/batchyard/v1/caller")["name"]
