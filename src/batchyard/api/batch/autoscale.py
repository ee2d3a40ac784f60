"""Autoscale operations."""

from starlette.responses import Response

from batchyard.api.http.replies import changed, result_reply
from batchyard.api.http.request import Call
from batchyard.api.render import pools as render
from batchyard.core.pools import autoscaling as core
from batchyard.model.specs.pools import AutoScaleChange, AutoScaleTrial


async def enable(call: Call) -> Response:
    change = await call.body(AutoScaleChange)
    return changed(call, 200, await call.service.apply(core.enable, call.segment("pool"), change, call.conditions()))


async def disable(call: Call) -> Response:
    return changed(call, 200, await call.service.apply(core.disable, call.segment("pool")))


async def evaluate(call: Call) -> Response:
    formula = (await call.body(AutoScaleTrial)).auto_scale_formula
    run = await call.service.apply(core.evaluate, call.segment("pool"), formula)
    return result_reply(call, "AutoScaleRun", render.auto_scale_run(run))
