# Trains with JAX in two processes:
#
#     pip install jax
#     batchyard run examples/jax/job.yaml

files: .

tasks:
  - id: train
    commandLine: python3 train.py
    gang:
      framework: jax
      roles:
        - {name: worker, numTasks: 2}
