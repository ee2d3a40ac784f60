"""All meet once at a barrier of the framework's. The last rank never comes to the second."""

import os
import sys
import time


def join_jax():
    import jax
    from jax._src.distributed import global_state

    jax.distributed.initialize()
    return global_state.client.wait_at_barrier


def join_tensorflow():
    import tensorflow as tf
    from tensorflow.python.eager import context

    tf.distribute.MultiWorkerMirroredStrategy()
    return context.context().wait_at_barrier


def main(framework, seconds):
    wait_at_barrier = {"jax": join_jax, "tensorflow": join_tensorflow}[framework]()
    wait_at_barrier("up", 60_000)
    if int(os.environ["BATCHYARD_RANK"]) == int(os.environ["BATCHYARD_WORLD_SIZE"]) - 1:
        time.sleep(600)
    wait_at_barrier("ready", int(seconds) * 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
