"""Rank 1 makes the given file and hangs, while rank 0 waits for it. Each has a data loader with a worker."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def load_batch():
    Path(sys.argv[1]).touch()
    time.sleep(600)


dist.init_process_group("gloo")
for batch in torch.utils.data.DataLoader(range(100), num_workers=1):
    dist.barrier()
    if dist.get_rank() == 1:
        load_batch()
    dist.all_reduce(batch)
