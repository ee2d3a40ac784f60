"""The variables from which a member, and its framework, learn their place in a gang."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from batchyard.model.addresses import split_host_port
from batchyard.model.protocol.coordinator import CoordinatorConfig, Peer
from batchyard.model.specs.gangs import Framework

_EVALUATOR = "evaluator"


def cluster_map(peers: tuple[Peer, ...]) -> dict[str, list[str]]:
    cluster: dict[str, list[str]] = {}
    for peer in peers:
        cluster.setdefault(peer.role, []).append(peer.address)
    return cluster


def member_environment(coordinator_config: CoordinatorConfig, rank: int) -> dict[str, str]:
    """These replace any variables of the same names that the job sets."""
    peer = coordinator_config.peers[rank]
    variables = {
        "BATCHYARD_ROLE": peer.role,
        "BATCHYARD_ROLE_INDEX": str(peer.index),
        "BATCHYARD_RANK": str(rank),
        "BATCHYARD_WORLD_SIZE": str(len(coordinator_config.peers)),
        "BATCHYARD_ATTEMPT": str(coordinator_config.attempt),
        "BATCHYARD_ADDRESS": peer.address,
        "BATCHYARD_CLUSTER": _survey(coordinator_config).cluster_json,
    }
    # A multi-instance task has no coordination service.
    if coordinator_config.address:
        variables["BATCHYARD_COORDINATOR"] = coordinator_config.address
    match coordinator_config.framework:
        case Framework.TENSORFLOW:
            return variables | _tensorflow(coordinator_config, rank)
        case Framework.JAX:
            return variables | _jax(coordinator_config, rank)
        case Framework.PYTORCH:
            return variables | _pytorch(coordinator_config, rank)
        case Framework.NONE:
            return variables


def member_defaults(coordinator_config: CoordinatorConfig, rank: int) -> dict[str, str]:
    """The job's own settings replace these."""
    if not coordinator_config.address:
        return {}
    # A stall is judged by output, which a buffer would hold back.
    defaults = {"PYTHONUNBUFFERED": "1"}
    survey = _survey(coordinator_config)
    match coordinator_config.framework:
        case Framework.TENSORFLOW:
            defaults["NO_GCE_CHECK"] = "true"
            if "ps" in survey.role_sizes:
                # ParameterServerStrategy must hear that a peer is gone, where gRPC would wait for it.
                defaults["GRPC_FAIL_FAST"] = "use_caller"
        case Framework.JAX:
            defaults["TPU_SKIP_MDS_QUERY"] = "1"
        case Framework.PYTORCH:
            # Libraries take the presence of a run id to mean that the processes are launched already.
            defaults |= {"TORCHELASTIC_RUN_ID": coordinator_config.run_id, "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
            if survey.host_sizes[_host(coordinator_config.peers[rank])] > 1:
                defaults["OMP_NUM_THREADS"] = "1"
            if survey.on_loopback:
                # Gloo would otherwise listen wherever the host's name resolves to.
                defaults["GLOO_SOCKET_IFNAME"] = "lo"
    return defaults


def _tensorflow(coordinator_config: CoordinatorConfig, rank: int) -> dict[str, str]:
    peer, survey = coordinator_config.peers[rank], _survey(coordinator_config)
    cluster = survey.cluster_json if peer.role == _EVALUATOR else survey.trainers_json
    task = json.dumps({"type": peer.role, "index": peer.index})
    return {"TF_CONFIG": f'{{"cluster": {cluster}, "task": {task}}}'}


def _jax(coordinator_config: CoordinatorConfig, rank: int) -> dict[str, str]:
    first, gpus = coordinator_config.peers[0].address, coordinator_config.peers[rank].gpus
    variables = {
        "JAX_COORDINATOR_ADDRESS": coordinator_config.address if coordinator_config.hosted else first,
        # Rank 0 always starts a service. When ours is used, that one is parked on a port that nobody calls.
        "JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:0" if coordinator_config.hosted else first,
        # JAX has no variables of its own for rank and size. It reads Open MPI's if this one is present.
        "OMPI_MCA_orte_hnp_uri": "batchyard",
        "OMPI_COMM_WORLD_SIZE": str(len(coordinator_config.peers)),
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(_survey(coordinator_config).places[rank].local_rank),
    }
    if gpus:
        # CUDA numbers the visible devices from 0. Without this list JAX would take only the first.
        variables["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(gpus)))
    return variables


def _pytorch(coordinator_config: CoordinatorConfig, rank: int) -> dict[str, str]:
    peer, first, survey = coordinator_config.peers[rank], coordinator_config.peers[0], _survey(coordinator_config)
    place = survey.places[rank]
    return {
        "MASTER_ADDR": _host(first),
        "MASTER_PORT": split_host_port(first.address)[1],
        "RANK": str(rank),
        "WORLD_SIZE": str(len(coordinator_config.peers)),
        "LOCAL_RANK": str(place.local_rank),
        "LOCAL_WORLD_SIZE": str(survey.group_sizes[place.group]),
        "GROUP_RANK": str(place.group),
        "GROUP_WORLD_SIZE": str(len(survey.group_sizes)),
        "ROLE_NAME": peer.role,
        "ROLE_RANK": str(peer.index),
        "ROLE_WORLD_SIZE": str(survey.role_sizes[peer.role]),
        "TORCHELASTIC_RESTART_COUNT": str(coordinator_config.attempt - 1),
        "TORCHELASTIC_MAX_RESTARTS": str(coordinator_config.max_retries),
        "TORCHELASTIC_USE_AGENT_STORE": "False",
    }


@dataclass(frozen=True)
class _Place:
    """A group is what a framework takes for one host."""

    group: int
    local_rank: int


@dataclass(frozen=True)
class _Survey:
    """What is the same for every member, worked out once for the gang."""

    cluster_json: str
    trainers_json: str
    places: list[_Place]
    group_sizes: Counter[int]
    role_sizes: Counter[str]
    host_sizes: Counter[str]
    on_loopback: bool


@lru_cache(maxsize=1)
def _survey(coordinator_config: CoordinatorConfig) -> _Survey:
    cluster, places = cluster_map(coordinator_config.peers), _places(coordinator_config.peers)
    # TensorFlow's trainers would wait for the evaluator to join them.
    trainers = {role: addresses for role, addresses in cluster.items() if role != _EVALUATOR}
    if coordinator_config.hosted:
        # MultiWorkerMirroredStrategy looks for its coordination service at the first ps.
        trainers["ps"] = [coordinator_config.address]
    hosts = Counter(map(_host, coordinator_config.peers))
    return _Survey(
        cluster_json=json.dumps(cluster),
        trainers_json=json.dumps(trainers),
        places=places,
        group_sizes=Counter(place.group for place in places),
        role_sizes=Counter(peer.role for peer in coordinator_config.peers),
        host_sizes=hosts,
        on_loopback=all(host.startswith("127.") or host == "::1" for host in hosts),
    )


def _places(peers: tuple[Peer, ...]) -> list[_Place]:
    """A node's members form a group. One with GPUs is a group alone: its local rank must index the devices it sees."""
    groups: dict[str | int, int] = {}
    sizes = Counter[int]()
    places = []
    for rank, peer in enumerate(peers):
        group = groups.setdefault(rank if peer.gpus else peer.node_id, len(groups))
        places.append(_Place(group, local_rank=sizes[group]))
        sizes[group] += 1
    return places


def _host(peer: Peer) -> str:
    return split_host_port(peer.address)[0]
