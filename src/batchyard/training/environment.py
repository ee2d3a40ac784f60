"""The variables from which a member, and its framework, learn their place in a gang."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from batchyard.model.protocol.coordinator import Briefing, Peer
from batchyard.model.specs.gangs import Framework

_EVALUATOR = "evaluator"


def cluster_map(peers: tuple[Peer, ...]) -> dict[str, list[str]]:
    cluster: dict[str, list[str]] = {}
    for peer in peers:
        cluster.setdefault(peer.role, []).append(peer.address)
    return cluster


def member_environment(briefing: Briefing, rank: int) -> dict[str, str]:
    """These replace any variables of the same names that the job sets."""
    peer = briefing.peers[rank]
    variables = {
        "BATCHYARD_ROLE": peer.role,
        "BATCHYARD_ROLE_INDEX": str(peer.index),
        "BATCHYARD_RANK": str(rank),
        "BATCHYARD_WORLD_SIZE": str(len(briefing.peers)),
        "BATCHYARD_ATTEMPT": str(briefing.attempt),
        "BATCHYARD_ADDRESS": peer.address,
        "BATCHYARD_CLUSTER": _survey(briefing).cluster_json,
    }
    # A multi-instance task has no coordination service.
    if briefing.address:
        variables["BATCHYARD_COORDINATOR"] = briefing.address
    match briefing.framework:
        case Framework.TENSORFLOW:
            return variables | _tensorflow(briefing, rank)
        case Framework.JAX:
            return variables | _jax(briefing, rank)
        case Framework.PYTORCH:
            return variables | _pytorch(briefing, rank)
        case Framework.NONE:
            return variables


def member_defaults(briefing: Briefing, rank: int) -> dict[str, str]:
    """The job's own settings replace these."""
    if not briefing.address:
        return {}
    # A stall is judged by output, which a buffer would hold back.
    defaults = {"PYTHONUNBUFFERED": "1"}
    survey = _survey(briefing)
    match briefing.framework:
        case Framework.TENSORFLOW:
            defaults["NO_GCE_CHECK"] = "true"
            if "ps" in survey.role_sizes:
                # ParameterServerStrategy must hear that a peer is gone, where gRPC would wait for it.
                defaults["GRPC_FAIL_FAST"] = "use_caller"
        case Framework.JAX:
            defaults["TPU_SKIP_MDS_QUERY"] = "1"
        case Framework.PYTORCH:
            # Libraries take the presence of a run id to mean that the processes are launched already.
            defaults |= {"TORCHELASTIC_RUN_ID": briefing.run_id, "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
            if survey.host_sizes[_host(briefing.peers[rank])] > 1:
                defaults["OMP_NUM_THREADS"] = "1"
            if survey.on_loopback:
                # Gloo would otherwise listen wherever the host's name resolves to.
                defaults["GLOO_SOCKET_IFNAME"] = "lo"
    return defaults


def _tensorflow(briefing: Briefing, rank: int) -> dict[str, str]:
    peer, survey = briefing.peers[rank], _survey(briefing)
    cluster = survey.cluster_json if peer.role == _EVALUATOR else survey.trainers_json
    task = json.dumps({"type": peer.role, "index": peer.index})
    return {"TF_CONFIG": f'{{"cluster": {cluster}, "task": {task}}}'}


def _jax(briefing: Briefing, rank: int) -> dict[str, str]:
    first, gpus = briefing.peers[0].address, briefing.peers[rank].gpus
    variables = {
        "JAX_COORDINATOR_ADDRESS": briefing.address if briefing.hosted else first,
        # Rank 0 always starts a service. When ours is used, that one is parked on a port that nobody calls.
        "JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:0" if briefing.hosted else first,
        # JAX has no variables of its own for rank and size. It reads Open MPI's if this one is present.
        "OMPI_MCA_orte_hnp_uri": "batchyard",
        "OMPI_COMM_WORLD_SIZE": str(len(briefing.peers)),
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(_survey(briefing).places[rank].local_rank),
    }
    if gpus:
        # CUDA numbers the visible devices from 0. Without this list JAX would take only the first.
        variables["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(gpus)))
    return variables


def _pytorch(briefing: Briefing, rank: int) -> dict[str, str]:
    peer, first, survey = briefing.peers[rank], briefing.peers[0], _survey(briefing)
    place = survey.places[rank]
    return {
        "MASTER_ADDR": _host(first),
        "MASTER_PORT": first.address.rpartition(":")[2],
        "RANK": str(rank),
        "WORLD_SIZE": str(len(briefing.peers)),
        "LOCAL_RANK": str(place.local_rank),
        "LOCAL_WORLD_SIZE": str(survey.group_sizes[place.group]),
        "GROUP_RANK": str(place.group),
        "GROUP_WORLD_SIZE": str(len(survey.group_sizes)),
        "ROLE_NAME": peer.role,
        "ROLE_RANK": str(peer.index),
        "ROLE_WORLD_SIZE": str(survey.role_sizes[peer.role]),
        "TORCHELASTIC_RESTART_COUNT": str(briefing.attempt - 1),
        "TORCHELASTIC_MAX_RESTARTS": str(briefing.max_retries),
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
def _survey(briefing: Briefing) -> _Survey:
    cluster, places = cluster_map(briefing.peers), _places(briefing.peers)
    # TensorFlow's trainers would wait for the evaluator to join them.
    trainers = {role: addresses for role, addresses in cluster.items() if role != _EVALUATOR}
    if briefing.hosted:
        # MultiWorkerMirroredStrategy looks for its coordination service at the first ps.
        trainers["ps"] = [briefing.address]
    hosts = Counter(map(_host, briefing.peers))
    return _Survey(
        cluster_json=json.dumps(cluster),
        trainers_json=json.dumps(trainers),
        places=places,
        group_sizes=Counter(place.group for place in places),
        role_sizes=Counter(peer.role for peer in briefing.peers),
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
    return peer.address.rpartition(":")[0].strip("[]")
