from batchyard.model.specs.gangs import GangSpec
from batchyard.model.specs.wire import decode


def test_a_real_parameter_server_leads_even_if_hosting_is_asked_for():
    def gang(*names):
        roles = [{"name": name, "numTasks": 1} for name in names]
        return decode(GangSpec, {"framework": "tensorflow", "coordination": "hosted", "roles": roles})

    assert (gang("chief", "worker").is_hosted, gang("chief", "worker", "ps").is_hosted) == (True, False)
