"""The cluster map as a ClusterDef. tests/frameworks has TensorFlow itself read it."""

from google.protobuf.json_format import MessageToDict

from batchyard.training.protos import cluster_def


def test_roles_keep_their_order_and_tasks_are_numbered_from_0():
    assert MessageToDict(cluster_def({"worker": ["a:1", "b:2"], "ps": ["c:3"]})) == {
        "job": [{"name": "worker", "tasks": {"0": "a:1", "1": "b:2"}}, {"name": "ps", "tasks": {"0": "c:3"}}]
    }
