"""What each framework is told."""

import json
from collections import Counter

import pytest

from batchyard.model.protocol.coordinator import CoordinatorConfig, Peer
from batchyard.model.specs.gangs import MOST_MEMBERS, Framework
from batchyard.training.environment import member_defaults, member_environment

SERVICE = "10.0.0.1:6000"


def gang(framework, roles, *, nodes=None, hosts=None, gpus=None, hosted=False, attempt=1, address=SERVICE):
    seen, peers = Counter(), []
    for rank, role in enumerate(roles):
        host = hosts[rank] if hosts else "10.0.0.1"
        place = {"node_id": nodes[rank] if nodes else "a", "address": f"{host}:{7000 + rank}"}
        peers.append(Peer(role=role, index=seen[role], gpus=gpus[rank] if gpus else 0, **place))
        seen[role] += 1
    settings = {"address": address, "attempt": attempt, "hosted": hosted, "startup_timeout": 1}
    return CoordinatorConfig(framework=Framework(framework), peers=tuple(peers), **settings)


def by_rank(coordinator_config, name):
    ranks = range(len(coordinator_config.peers))
    return [
        (member_defaults(coordinator_config, rank) | member_environment(coordinator_config, rank)).get(name)
        for rank in ranks
    ]


def tf_configs(coordinator_config):
    return [json.loads(text) for text in by_rank(coordinator_config, "TF_CONFIG")]


def test_a_gang_without_a_framework_gets_only_our_variables():
    assert member_environment(gang("none", ["a", "b", "b"], attempt=3), 2) == {
        "BATCHYARD_ROLE": "b",
        "BATCHYARD_ROLE_INDEX": "1",
        "BATCHYARD_RANK": "2",
        "BATCHYARD_WORLD_SIZE": "3",
        "BATCHYARD_ATTEMPT": "3",
        "BATCHYARD_ADDRESS": "10.0.0.1:7002",
        "BATCHYARD_CLUSTER": '{"a": ["10.0.0.1:7000"], "b": ["10.0.0.1:7001", "10.0.0.1:7002"]}',
        "BATCHYARD_COORDINATOR": SERVICE,
    }


def test_a_multi_instance_task_has_no_service_and_no_defaults():
    coordinator_config = gang("none", ["instance"], address="")
    assert by_rank(coordinator_config, "BATCHYARD_COORDINATOR") == [None]
    assert member_defaults(coordinator_config, 0) == {}


def test_trainers_do_not_see_the_evaluator_but_it_sees_itself():
    chief, evaluator, worker = tf_configs(gang("tensorflow", ["chief", "evaluator", "worker"]))
    trainers = {"chief": ["10.0.0.1:7000"], "worker": ["10.0.0.1:7002"]}
    assert chief == {"cluster": trainers, "task": {"type": "chief", "index": 0}}
    assert worker == {"cluster": trainers, "task": {"type": "worker", "index": 0}}
    assert evaluator["cluster"] == trainers | {"evaluator": ["10.0.0.1:7001"]}
    assert evaluator["task"] == {"type": "evaluator", "index": 0}


def test_hosted_coordination_poses_as_the_trainers_parameter_server():
    coordinator_config = gang("tensorflow", ["worker", "evaluator"], hosted=True)
    assert [config["cluster"].get("ps") for config in tf_configs(coordinator_config)] == [[SERVICE], None]
    assert "ps" not in json.loads(by_rank(coordinator_config, "BATCHYARD_CLUSTER")[0])
    assert by_rank(coordinator_config, "GRPC_FAIL_FAST") == [None, None]


def test_real_parameter_servers_make_grpc_fail_fast():
    assert by_rank(gang("tensorflow", ["chief", "ps"]), "GRPC_FAIL_FAST") == ["use_caller"] * 2


@pytest.mark.parametrize(
    ("hosted", "called", "bound"), [(True, SERVICE, "127.0.0.1:0"), (False, "10.0.0.1:7000", "10.0.0.1:7000")]
)
def test_jax_calls_our_service_or_rank_0(hosted, called, bound):
    coordinator_config = gang("jax", ["a", "b"], hosted=hosted)
    assert by_rank(coordinator_config, "JAX_COORDINATOR_ADDRESS") == [called] * 2
    assert by_rank(coordinator_config, "JAX_COORDINATOR_BIND_ADDRESS") == [bound] * 2
    assert by_rank(coordinator_config, "OMPI_COMM_WORLD_RANK") == ["0", "1"]
    assert by_rank(coordinator_config, "OMPI_COMM_WORLD_SIZE") == ["2", "2"]


def test_jax_takes_every_gpu_that_it_sees():
    assert by_rank(gang("jax", "aaa", gpus=[2, 1, 0]), "JAX_LOCAL_DEVICE_IDS") == ["0,1", "0", None]


def test_pytorch_ranks_are_grouped_by_node_and_by_role():
    coordinator_config = gang("pytorch", "xyy", nodes="aba", attempt=2)
    expected = {
        "RANK": "012",
        "WORLD_SIZE": "333",
        "LOCAL_RANK": "001",
        "LOCAL_WORLD_SIZE": "212",
        "GROUP_RANK": "010",
        "GROUP_WORLD_SIZE": "222",
        "ROLE_NAME": "xyy",
        "ROLE_RANK": "001",
        "ROLE_WORLD_SIZE": "122",
        "TORCHELASTIC_RESTART_COUNT": "111",
        "TORCHELASTIC_MAX_RESTARTS": "000",
    }
    assert {name: "".join(by_rank(coordinator_config, name)) for name in expected} == expected


def test_a_member_that_sees_only_its_own_gpus_poses_as_a_host_of_its_own():
    coordinator_config = gang("pytorch", "xxxx", gpus=[0, 1, 1, 0])
    assert by_rank(coordinator_config, "LOCAL_RANK") == ["0", "0", "0", "1"]
    assert by_rank(coordinator_config, "LOCAL_WORLD_SIZE") == ["2", "1", "1", "2"]
    assert by_rank(coordinator_config, "GROUP_RANK") == ["0", "1", "2", "0"]


@pytest.mark.parametrize(
    ("host", "master", "interface"), [("127.0.0.1", "127.0.0.1", "lo"), ("[::1]", "::1", "lo"), ("h1", "h1", None)]
)
def test_pytorch_meets_at_rank_0_and_stays_on_loopback_if_the_gang_does(host, master, interface):
    coordinator_config = gang("pytorch", "xx", hosts=[host, host])
    assert by_rank(coordinator_config, "MASTER_ADDR") == [master] * 2
    assert by_rank(coordinator_config, "MASTER_PORT") == ["7000"] * 2
    assert by_rank(coordinator_config, "GLOO_SOCKET_IFNAME") == [interface] * 2


def test_pytorch_members_that_share_a_machine_default_to_one_thread():
    coordinator_config = gang("pytorch", "xxx", nodes="abc", hosts=["h1", "h1", "h2"])
    assert by_rank(coordinator_config, "OMP_NUM_THREADS") == ["1", "1", None]
    assert "OMP_NUM_THREADS" not in member_environment(coordinator_config, 0)


def test_the_largest_gang_fits_linuxs_limit_on_a_variable():
    hosts = ["[2001:0db8:0000:0000:0000:ff00:0042:8329]"] * MOST_MEMBERS
    variables = member_environment(gang("tensorflow", ["worker"] * MOST_MEMBERS, hosts=hosts), 0)
    assert max(map(len, variables.values())) < 128 * 1024
