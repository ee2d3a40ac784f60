"""Protobuf messages, from the .proto files beside this one.

They are loaded from a descriptor set into a pool of our own. Generated modules would demand one version of protobuf,
and would clash with TensorFlow's names in a process that imports both. After editing a .proto file, run
`python -m tests.support.protos`.
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

DESCRIPTOR_SET = Path(__file__).with_name("descriptors.binpb")


@cache
def pool() -> descriptor_pool.DescriptorPool:
    private = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET.read_bytes()).file:
        private.Add(file)
    return private


@cache
def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(pool().FindMessageTypeByName(full_name))


@cache
def method_classes(service: str, method: str) -> tuple[Any, Any]:
    """The classes of an RPC's request and response."""
    found = pool().FindServiceByName(service).methods_by_name[method]
    return message_class(found.input_type.full_name), message_class(found.output_type.full_name)


def cluster_def(cluster: dict[str, list[str]]) -> Any:
    """A gang's cluster map as TensorFlow's ClusterDef."""
    jobs = [{"name": role, "tasks": dict(enumerate(addresses))} for role, addresses in cluster.items()]
    return message_class("tensorflow.ClusterDef")(job=jobs)
