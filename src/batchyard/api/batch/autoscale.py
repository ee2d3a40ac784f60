"""Autoscale operations."""

from starlette.responses import Response

from batchyard.api.http.replies import changed, result_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import pools as render
from batchyard.core.pools import autoscaling as core
from batchyard.model.specs.pools import AutoScaleChange, AutoScaleTrial


async def enable(request: ApiRequest) -> Response:
    change = await request.body(AutoScaleChange)
    modified = await request.apply(core.enable, request.segment("pool"), change, request.conditions())
    return changed(request, 200, modified)


async def disable(request: ApiRequest) -> Response:
    return changed(request, 200, await request.apply(core.disable, request.segment("pool")))


async def evaluate(request: ApiRequest) -> Response:
    formula = (await request.body(AutoScaleTrial)).auto_scale_formula
    run = await request.apply(core.evaluate, request.segment("pool"), formula)
    return result_reply(request, "AutoScaleRun", render.auto_scale_run(run))
