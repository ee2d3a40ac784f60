"""The variables from which a member, and its framework, learn their place in a gang."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from batchyard.model.addresses import split_host_port
from batchyard.model.protocol.coordinator import CoordinatorConfig, Peer
from batchyard.model.specs.gangs import Framework

USE_CPU = "ACCELERATE_USE_CPU"
_EVALUATOR = "evaluator"


def cluster_map(peers: tuple[Peer, ...]) -> dict[str, list[str]]:
    cluster: dict[str, list[str]] = {}
    for peer in peers:
        cluster.setdefault(peer.role, []).append(peer.address)
    return cluster


def member_environment(config: CoordinatorConfig, rank: int) -> dict[str, str]:
    """These replace any variables of the same names that the job sets."""
    peer = config.peers[rank]
    variables = {
        "BATCHYARD_ROLE": peer.role,
        "BATCHYARD_ROLE_INDEX": str(peer.index),
        "BATCHYARD_RANK": str(rank),
        "BATCHYARD_WORLD_SIZE": str(len(config.peers)),
        "BATCHYARD_ATTEMPT": str(config.attempt),
        "BATCHYARD_ADDRESS": peer.address,
        "BATCHYARD_CLUSTER": _topology(config).cluster_json,
    }
    # A multi-instance task has no coordination service.
    if config.address:
        variables["BATCHYARD_COORDINATOR"] = config.address
    match config.framework:
        case Framework.TENSORFLOW:
            return variables | _tensorflow(config, rank)
        case Framework.JAX:
            return variables | _jax(config, rank)
        case Framework.PYTORCH:
            return variables | _pytorch(config, rank)
        case Framework.NONE:
            return variables


def member_defaults(config: CoordinatorConfig, rank: int) -> dict[str, str]:
    """The job's own settings replace these."""
    if not config.address:
        return {}
    # A stall is judged by output, which a buffer would hold back.
    defaults = {"PYTHONUNBUFFERED": "1"}
    topology = _topology(config)
    match config.framework:
        case Framework.TENSORFLOW:
            defaults["NO_GCE_CHECK"] = "true"
            if "ps" in topology.role_sizes:
                # ParameterServerStrategy must hear that a peer is gone, where gRPC would wait for it.
                defaults["GRPC_FAIL_FAST"] = "use_caller"
        case Framework.JAX:
            defaults["TPU_SKIP_MDS_QUERY"] = "1"
        case Framework.PYTORCH:
            # Libraries take the presence of a run id to mean that the processes are launched already.
            defaults |= {"TORCHELASTIC_RUN_ID": config.run_id, "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
            if len(config.peers) > 1:
                defaults |= _torchrun(config, rank)
            if topology.host_sizes[_host(config.peers[rank])] > 1:
                defaults["OMP_NUM_THREADS"] = "1"
            if topology.on_loopback:
                # Gloo would otherwise listen wherever the host's name resolves to.
                defaults["GLOO_SOCKET_IFNAME"] = "lo"
    return defaults


def has_pytorch_peers(config: CoordinatorConfig) -> bool:
    return config.framework is Framework.PYTORCH and len(config.peers) > 1


def wants_cpus(config: CoordinatorConfig) -> bool:
    """Whether it is a PyTorch gang that was given no GPUs."""
    return has_pytorch_peers(config) and not any(peer.gpus for peer in config.peers)


def shared_gpu_variables(visible: tuple[str, ...], own: str) -> dict[str, str]:
    """What `startup/sitecustomize.py` needs to leave a launcher only its member's GPU."""
    return {
        "BATCHYARD_SHARED_GPUS": ",".join(visible),
        "BATCHYARD_OWN_GPU": own,
        # That module removes this. A torchrun that it did not reach quotes it and exits, before it takes a wrong GPU.
        "PET_MONITOR_INTERVAL": (
            "batchyard: this launcher would take the GPU of another member. Put torchrun in the command line of the "
            "gang or, outside a container, keep the inherited entries of PYTHONPATH."
        ),
    }


def _tensorflow(config: CoordinatorConfig, rank: int) -> dict[str, str]:
    peer, topology = config.peers[rank], _topology(config)
    cluster = topology.cluster_json if peer.role == _EVALUATOR else topology.trainers_json
    task = json.dumps({"type": peer.role, "index": peer.index})
    return {"TF_CONFIG": f'{{"cluster": {cluster}, "task": {task}}}'}


def _jax(config: CoordinatorConfig, rank: int) -> dict[str, str]:
    first, gpus = config.peers[0].address, config.peers[rank].gpus
    variables = {
        "JAX_COORDINATOR_ADDRESS": config.address if config.hosted else first,
        # Rank 0 always starts a service. When ours is used, that one is parked on a port that nobody calls.
        "JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:0" if config.hosted else first,
        # JAX has no variables of its own for rank and size. It reads Open MPI's if this one is present.
        "OMPI_MCA_orte_hnp_uri": "batchyard",
        "OMPI_COMM_WORLD_SIZE": str(len(config.peers)),
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(_topology(config).places[rank].local_rank),
    }
    if gpus:
        # CUDA numbers the visible devices from 0. Without this list JAX would take only the first.
        variables["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(gpus)))
    return variables


def _pytorch(config: CoordinatorConfig, rank: int) -> dict[str, str]:
    peer, first, topology = config.peers[rank], config.peers[0], _topology(config)
    place = topology.places[rank]
    return {
        "MASTER_ADDR": _host(first),
        "MASTER_PORT": split_host_port(first.address)[1],
        "RANK": str(rank),
        "WORLD_SIZE": str(len(config.peers)),
        "LOCAL_RANK": str(place.local_rank),
        "LOCAL_WORLD_SIZE": str(topology.group_sizes[place.group]),
        "GROUP_RANK": str(place.group),
        "GROUP_WORLD_SIZE": str(len(topology.group_sizes)),
        "ROLE_NAME": peer.role,
        "ROLE_RANK": str(peer.index),
        "ROLE_WORLD_SIZE": str(topology.role_sizes[peer.role]),
        "TORCHELASTIC_RESTART_COUNT": str(config.attempt - 1),
        "TORCHELASTIC_MAX_RESTARTS": str(config.max_retries),
        "TORCHELASTIC_USE_AGENT_STORE": "False",
    }


def _torchrun(config: CoordinatorConfig, rank: int) -> dict[str, str]:
    """The defaults of torchrun's options, by which each member that runs it is one node of the same world."""
    first = config.peers[0]
    return {
        "PET_NNODES": str(len(config.peers)),
        "PET_NODE_RANK": str(rank),
        "PET_MASTER_ADDR": _host(first),
        "PET_MASTER_PORT": split_host_port(first.address)[1],
        # `accelerate launch` replaces the port with 29500, but this goes before it.
        "PET_RDZV_ENDPOINT": first.address,
        "PET_RDZV_ID": config.run_id,
    }


@dataclass(frozen=True)
class _Place:
    """A group is what a framework takes for one host."""

    group: int
    local_rank: int


@dataclass(frozen=True)
class _Topology:
    """What is the same for every member, worked out once for the gang."""

    cluster_json: str
    trainers_json: str
    places: list[_Place]
    group_sizes: Counter[int]
    role_sizes: Counter[str]
    host_sizes: Counter[str]
    on_loopback: bool


@lru_cache(maxsize=1)
def _topology(config: CoordinatorConfig) -> _Topology:
    cluster, places = cluster_map(config.peers), _places(config.peers)
    # TensorFlow's trainers would wait for the evaluator to join them.
    trainers = {role: addresses for role, addresses in cluster.items() if role != _EVALUATOR}
    if config.hosted:
        # MultiWorkerMirroredStrategy looks for its coordination service at the first ps.
        trainers["ps"] = [config.address]
    hosts = Counter(map(_host, config.peers))
    return _Topology(
        cluster_json=json.dumps(cluster),
        trainers_json=json.dumps(trainers),
        places=places,
        group_sizes=Counter(place.group for place in places),
        role_sizes=Counter(peer.role for peer in config.peers),
        host_sizes=hosts,
        on_loopback=all(host.startswith("127.") or host == "::1" for host in hosts),
    )


def _places(peers: tuple[Peer, ...]) -> list[_Place]:
    """A node's members form a group. But a local rank must index the GPUs that its member sees, if there are any."""
    groups: dict[tuple[str, str | int], int] = {}
    sizes = Counter[int]()
    places = []
    for rank, peer in enumerate(peers):
        key = ("gpus", peer.gpu_group or rank) if peer.gpus else ("node", peer.node_id)
        group = groups.setdefault(key, len(groups))
        places.append(_Place(group, local_rank=sizes[group]))
        sizes[group] += 1
    return places


def _host(peer: Peer) -> str:
    return split_host_port(peer.address)[0]
