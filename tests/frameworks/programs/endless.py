"""All-reduces with the named framework until told otherwise.

Once it has joined its peers, a member writes its process id to the file RANK.pid in the given directory. Between steps
it looks there for RANK.order, which says `raise`, `exit N`, `hang` or `finish`.
"""

import os
import sys
import time
from pathlib import Path


def join_jax():
    import jax
    from jax.experimental import multihost_utils

    jax.distributed.initialize()
    return lambda value: int(multihost_utils.process_allgather(value).sum())


def join_pytorch():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")

    def all_reduce(value):
        dist.all_reduce(total := torch.tensor(value))
        if total:
            # The last step. A Gloo thread that still holds the tensor when the interpreter ends aborts the process.
            dist.destroy_process_group()
        return int(total)

    return all_reduce


def join_tensorflow():
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    step = tf.function(lambda value: strategy.reduce("SUM", strategy.run(tf.identity, (value,)), axis=None))
    return lambda value: int(step(tf.constant(float(value))))


def put(file, text):
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").replace(file)


def load_batch():
    time.sleep(600)


def main(framework, directory):
    rank = os.environ["BATCHYARD_RANK"]
    pid_file, order_file = Path(directory, f"{rank}.pid"), Path(directory, f"{rank}.order")
    all_reduce = {"jax": join_jax, "pytorch": join_pytorch, "tensorflow": join_tensorflow}[framework]()
    all_reduce(0)
    put(pid_file, str(os.getpid()))
    while True:
        order = order_file.read_text() if order_file.exists() else ""
        if order == "raise":
            raise ValueError(f"rank {rank} was told to raise")
        if order == "hang":
            load_batch()
        if order.startswith("exit"):
            sys.exit(int(order.split()[1]))
        if all_reduce(int(order == "finish")):
            return
        time.sleep(0.02)


if __name__ == "__main__":
    main(*sys.argv[1:])
