"""After two steps rank 1 makes the given file and hangs, and rank 0 waits in a call that hides a collective."""

import os
import sys
import time
from pathlib import Path


def pytorch_step(way):
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    model = torch.nn.Linear(2, 2)
    if way == "fsdp":
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    return lambda: model(torch.ones(2)).sum().backward()


def jax_step(way):
    import jax
    import numpy as np

    jax.distributed.initialize()
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    batch, total = jax.make_array_from_process_local_data(sharding, np.ones(1)), jax.jit(lambda each: each.sum())
    if way == "method":
        return lambda: total(batch).block_until_ready()
    return lambda: jax.block_until_ready(total(batch))


def tensorflow_step(way):
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    return tf.function(lambda: strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), axis=None))


def load_batch(number, file):
    if number == 2 and os.environ["BATCHYARD_RANK"] == "1":
        Path(file).touch()
        time.sleep(600)


def main(way, file):
    step = {"method": jax_step, "function": jax_step, "compiled": tensorflow_step}.get(way, pytorch_step)(way)
    for number in range(3):
        load_batch(number, file)
        step()


if __name__ == "__main__":
    main(*sys.argv[1:])
