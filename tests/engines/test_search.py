"""What the engine asks a shared Ray cluster for. No cluster is started."""

import pytest

from batchyard.model.protocol.fleet import Shape


@pytest.mark.slow
def test_ray_is_asked_for_a_host_other_than_those_that_a_shape_avoids():
    pytest.importorskip("ray")
    from batchyard.engines.ray.driver import search
    from batchyard.engines.ray.hosts import ID_LABEL, Host

    host = Host(id="useless", name="", address="", alive=True, resources={"CPU": 1}, labels={})
    needs = search.unmet([Shape(avoided=(host.id,))], [host], arriving=[host])
    assert [search._selector(need, {"taken"})[ID_LABEL] for need in needs.elements()] == ["!in(taken,useless)"]
