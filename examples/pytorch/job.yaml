# Trains with PyTorch's DistributedDataParallel on two nodes:
#
#     pip install torch
#     batchyard run examples/pytorch/job.yaml

files: .

pool:
  targetDedicatedNodes: 2

tasks:
  - id: train
    commandLine: python3 train.py
    gang:
      framework: pytorch
      roles:
        - {name: worker, numTasks: 2}
