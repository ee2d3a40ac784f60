# Trains with PyTorch's DistributedDataParallel in two processes:
#
#     pip install torch
#     batchyard run examples/pytorch/job.yaml

files: .

tasks:
  - id: train
    commandLine: python3 train.py
    gang:
      framework: pytorch
      roles:
        - {name: worker, numTasks: 2}
