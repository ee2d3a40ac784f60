"""Trains a tiny model with each library named, as its manual says to, and prints each rank's weights as JSON.

Each rank's data differ, so ranks that trained alone end with different weights.
"""

import json
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

WORLD = int(os.environ["WORLD_SIZE"])


def model_and_data():
    torch.manual_seed(0)
    return nn.Linear(4, 1), TensorDataset(torch.randn(32, 4), torch.randn(32, 1))


def descend(model, optimizer, loader, backward=torch.Tensor.backward):
    for x, y in loader:
        optimizer.zero_grad()
        backward(nn.functional.mse_loss(model(x), y))
        optimizer.step()


def plain(wrap):
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    model, data = model_and_data()
    wrapped = wrap(model)
    descend(wrapped, torch.optim.SGD(wrapped.parameters(), 0.1), DataLoader(data, 4, sampler=DistributedSampler(data)))
    return model.weight


def ddp():
    return plain(nn.parallel.DistributedDataParallel)


def fsdp():
    from torch.distributed.fsdp import fully_shard

    return plain(lambda model: fully_shard(model, mesh=dist.init_device_mesh("cpu", (WORLD,)))).full_tensor()


def accelerate():
    from accelerate import Accelerator

    accelerator, (model, data) = Accelerator(), model_and_data()
    prepared = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), DataLoader(data, 4))
    assert accelerator.num_processes == WORLD
    descend(*prepared, accelerator.backward)
    return model.weight


def trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=4, n_layer=1, n_head=1))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(16, (32, 8))]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"max_steps": 4, "learning_rate": 0.1, "save_strategy": "no", "disable_tqdm": True}
        arguments = TrainingArguments(folder, per_device_train_batch_size=4, **settings)
        assert arguments.world_size == WORLD
        Trainer(model, arguments, train_dataset=data).train()
    return model.lm_head.weight[0]


def lightning():
    import lightning

    model, data = model_and_data()

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return nn.functional.mse_loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    module = Module()
    module.model = model
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    lightning.Trainer(accelerator="cpu", devices=WORLD, max_epochs=1, **quiet).fit(module, DataLoader(data, 4))
    return model.weight


def lightning_on_gpus():
    """No weights, but what a bare Trainer() makes of the devices, whose count follows CUDA_VISIBLE_DEVICES."""
    from unittest.mock import patch

    import lightning

    count = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    with patch("torch.cuda.device_count", lambda: count), patch("torch.cuda.is_available", lambda: True):
        made = lightning.Trainer(logger=False)
    return torch.tensor([made.world_size, made.global_rank, made.local_rank, made.strategy.root_device.index])


results = {name: globals()[name]().flatten().tolist() for name in sys.argv[1:]}
sys.stdout.write("\n" + json.dumps({"RANK": os.environ["RANK"], "WORLD_SIZE": str(WORLD)} | results) + "\n")
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()
# The libraries keep Gloo's threads alive, and one that frees a tensor while Python finalizes aborts the process.
sys.stdout.flush()
os._exit(0)
