# Trains with JAX on two nodes:
#
#     pip install jax
#     batchyard run examples/jax/job.yaml

files: .

pool:
  targetDedicatedNodes: 2

tasks:
  - id: train
    commandLine: python3 train.py
    gang:
      framework: jax
      roles:
        - {name: worker, numTasks: 2}
