"""Fits y = 3x, each process on its own part of the data. The framework finds the others by Slurm's variables alone."""

import socket
import sys

# So few that the weight shows whether the gradients were averaged.
STEPS, RATE = 3, 0.1


def with_jax():
    import jax
    from jax.experimental.multihost_utils import process_allgather

    jax.distributed.initialize()
    x = jax.numpy.array(jax.process_index() + 1.0)
    gradient = jax.grad(lambda weight: (weight * x - 3 * x) ** 2)
    weight = 0.0
    for _ in range(STEPS):
        weight -= RATE * float(process_allgather(gradient(weight)).mean())
    return jax.process_index(), jax.process_count(), weight


def with_lightning():
    import lightning
    import torch
    from lightning.pytorch.plugins.environments import SLURMEnvironment

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, x):
            return ((self.weight * x - 3 * x) ** 2).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=RATE)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=1, num_nodes=2, max_epochs=STEPS, **quiet)
    assert isinstance(trainer.strategy.cluster_environment, SLURMEnvironment)
    model = Line()
    trainer.fit(model, torch.utils.data.DataLoader(torch.tensor([1.0, 2.0])))
    return trainer.global_rank, trainer.world_size, model.weight.item()


rank, size, weight = {"jax": with_jax, "lightning": with_lightning}[sys.argv[1]]()
print(f"trained: {socket.gethostname()} {rank}/{size} {weight:.3f}")
