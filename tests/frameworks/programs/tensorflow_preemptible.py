"""Steps until it is stopped, and saves a checkpoint first. With a ps, the chief saves variables that live there."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import tensorflow as tf
from endless import put

RANK = os.environ["BATCHYARD_RANK"]


def mirrored(directory):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        count = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)
    step = tf.function(lambda: strategy.run(lambda: count.assign_add(1.0)))

    def leave():
        put(directory / f"{RANK}.saved", str(count.numpy()))
        sys.exit(0)

    handler = tf.distribute.experimental.PreemptionCheckpointHandler(
        strategy.cluster_resolver,
        tf.train.Checkpoint(count=count),
        str(directory / "ckpt"),
        tf.distribute.experimental.TerminationConfig(exit_fn=leave),
    )
    handler.run(step)
    put(directory / f"{RANK}.pid", str(os.getpid()))
    while True:
        handler.run(step)
        time.sleep(0.02)


def chief(directory, resolver, ending):
    told = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told.set())
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        count = tf.Variable(0.0)
    step = tf.function(lambda: strategy.run(lambda: count.assign_add(1.0)))
    coordinator.schedule(step)
    coordinator.join()
    put(directory / f"{RANK}.pid", str(os.getpid()))
    if ending == "stopped":
        while not told.is_set():
            time.sleep(0.02)
        # Long enough for a ps to have died of a SIGTERM.
        time.sleep(1)
    tf.train.Checkpoint(count=count).save(str(directory / "ckpt" / "chief"))


def evaluator(directory):
    path = next(tf.train.checkpoints_iterator(str(directory / "ckpt")))
    # It is to outlast the chief.
    while os.path.exists(f"/proc/{(directory / '0.pid').read_text()}"):
        time.sleep(0.1)
    time.sleep(2)
    put(directory / "evaluated", str(tf.train.load_variable(path, "count/.ATTRIBUTES/VARIABLE_VALUE")))


def main(directory, ending="stopped"):
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if "ps" not in resolver.cluster_spec().jobs:
        mirrored(Path(directory))
    elif resolver.task_type == "chief":
        chief(Path(directory), resolver, ending)
    elif resolver.task_type == "evaluator":
        evaluator(Path(directory))
    else:
        tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc").join()


if __name__ == "__main__":
    main(*sys.argv[1:])
