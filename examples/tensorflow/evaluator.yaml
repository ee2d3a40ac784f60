# Two workers train, and an evaluator that they do not see reads their checkpoint:
#
#     pip install tensorflow-cpu
#     batchyard run examples/tensorflow/evaluator.yaml

# The members on a machine share one copy of this folder, so the evaluator finds the workers' checkpoints in it.
files: .

tasks:
  - id: train
    commandLine: python3 mirrored.py checkpoints
    gang:
      framework: tensorflow
      roles:
        - {name: worker, numTasks: 2}
        - name: evaluator
          numTasks: 1
          commandLine: python3 evaluate.py checkpoints
