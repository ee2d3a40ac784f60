"""Everything that azure-batch 14 can send is known to the server, and marked in docs/reference/compatibility.md.

`make test-sdk14` runs this file by name, in the environment that has that SDK.
"""

import inspect
import re

import pytest
from azure.batch import BatchServiceClient, models
from azure.batch import operations as generated
from azure.batch.batch_auth import SharedKeyCredentials

from tests.support.compatibility import Field, Operation, Survey


def operations():
    for _, group in inspect.getmembers(generated, inspect.isclass):
        # The text is read, as the SDK swaps some methods for wrappers when a client is made.
        for source in inspect.getsource(group).split("\n    def ")[1:]:
            if not (route := re.search(r"\.metadata = \{'url': '(.+)'\}", source)):
                continue
            verb = re.search(r"self\._client\.(get|head|post|put|patch|delete)\(", source)[1].upper()
            body = re.search(r"self\._serialize\.body\(\w+, '(\w+)'\)", source)
            yield Operation(verb, route[1], body and getattr(models, body[1]))


def fields_of(model):
    return [
        Field(field["key"], model_named(field["type"].strip("[]")), field["type"].startswith("["))
        for name, field in model._attribute_map.items()
        if not model._validation.get(name, {}).get("readonly")
    ]


def model_named(name):
    found = getattr(models, name, None)
    return found if hasattr(found, "_attribute_map") else None


@pytest.fixture
def survey(server):
    def send(method, path, body):
        build = getattr(batch._client, method.lower())
        headers = {"Content-Type": "application/json"}
        request = build(server.endpoint + path, {"api-version": batch.api_version}, headers, body)
        reply = batch._client.send(request, stream=False)
        return reply.status_code, reply.json() if reply.content else {}

    with BatchServiceClient(SharedKeyCredentials(server.account, server.key), batch_url=server.endpoint) as batch:
        yield Survey(fields_of, send)


def test_every_operation_is_served_and_marked(survey):
    assert len(list(operations())) == 76
    assert [fault for operation in operations() for fault in survey.route_faults(operation)] == []


def test_every_request_field_is_known_and_marked(survey):
    assert [fault for each in operations() if each.body for fault in survey.field_faults(each)] == []
    assert {"osDisk", "uploadHeaders", "exitOptions", "autoUser"} <= {owner for owner, _, _ in survey.surveyed}
