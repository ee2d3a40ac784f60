# Two workers train, and an evaluator that they do not see reads their checkpoint:
#
#     pip install tensorflow-cpu
#     batchyard run examples/tensorflow/evaluator.yaml

files: .

pool:
  # On one node, all members have the same AZ_BATCH_TASK_SHARED_DIR.
  targetDedicatedNodes: 1
  taskSlotsPerNode: 3

tasks:
  - id: train
    commandLine: sh -c 'exec python3 mirrored.py "$AZ_BATCH_TASK_SHARED_DIR/checkpoints"'
    gang:
      framework: tensorflow
      roles:
        - {name: worker, numTasks: 2}
        - name: evaluator
          numTasks: 1
          commandLine: sh -c 'exec python3 evaluate.py "$AZ_BATCH_TASK_SHARED_DIR/checkpoints"'
