"""Everything that azure-batch can send is known to the server, and marked in docs/reference/compatibility.md.

The usual environment has version 15, and that of `make test-sdk16` has 16.
"""

import inspect
import re
from importlib.metadata import version

import pytest
from azure.batch._operations import _operations as generated
from azure.batch.models import _models as models
from azure.core.exceptions import HttpResponseError
from azure.core.rest import HttpRequest

from tests.support.compatibility import Field, Operation, Survey

API_VERSION, OPERATIONS = {"15.1.0": ("2025-06-01", 72), "16.0.0": ("2026-10-01", 71)}[version("azure-batch")]


def operations():
    for name, method in vars(generated._BatchClientOperationsMixin).items():
        if inspect.isfunction(method):
            builder = inspect.getsource(getattr(generated, f"build_batch_{name.lstrip('_')}_request"))
            bodies = (model_in(parameter.annotation) for parameter in inspect.signature(method).parameters.values())
            verb, route = re.search(r'method="(\w+)"', builder)[1], re.search(r'_url = "(.+)"', builder)[1]
            yield Operation(verb, route, next(filter(None, bodies), None))


def model_in(annotation):
    named = re.search(r"_models\.(\w+)", str(annotation))
    # Enums are named alike, but live in another module.
    return named and getattr(models, named[1], None)


def fields_of(model):
    annotations = {name: hint for base in model.__mro__ for name, hint in inspect.get_annotations(base).items()}
    return [
        Field(field._rest_name, model_in(annotations[name]), "list[" in str(annotations[name]))
        for name, field in model()._attr_to_rest_field.items()
        if field._visibility != ["read"]
    ]


@pytest.fixture
def survey(batch):
    def send(method, path, body):
        request = HttpRequest(method, path, params={"api-version": API_VERSION}, json=body)
        try:
            reply = batch.send_request(request)
        except HttpResponseError as refusal:
            reply = refusal.response
        return reply.status_code, reply.json() if reply.content else {}

    return Survey(fields_of, send)


def test_every_operation_is_served_and_marked(survey):
    assert len(list(operations())) == OPERATIONS
    assert [fault for operation in operations() for fault in survey.route_faults(operation)] == []


@pytest.mark.slow
def test_every_request_field_is_known_and_marked(survey):
    assert [fault for each in operations() if each.body for fault in survey.field_faults(each)] == []
    assert {"osDisk", "uploadHeaders", "exitOptions", "autoUser"} <= {owner for owner, _, _ in survey.surveyed}


@pytest.mark.parametrize(("method", "route"), [("GET", "/novelties"), ("PUT", "/pools"), ("HEAD", "/novelties")])
def test_a_new_operation_would_be_noticed(survey, method, route):
    faults = list(survey.route_faults(Operation(method, route, None)))
    assert faults == [f"{method} {route} has no mark", f"{method} {route} is unknown to the server"]


def test_a_new_field_would_be_noticed(survey):
    novelty = {models.BatchTaskConstraints: [Field("novelty", None, False)]}
    survey.fields_of = lambda model: fields_of(model) + novelty.get(model, [])
    subject = "constraints: novelty (in POST /jobs/{jobId}/tasks)"
    faults = list(survey.field_faults(Operation("POST", "/jobs/{jobId}/tasks", models.BatchTaskCreateOptions)))
    assert faults == [f"{subject} has no mark", f"{subject} is unknown to the server"]
