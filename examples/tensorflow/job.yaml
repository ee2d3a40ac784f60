# Trains with TensorFlow's MultiWorkerMirroredStrategy on two nodes:
#
#     pip install tensorflow-cpu
#     batchyard run examples/tensorflow/job.yaml

files: .

pool:
  targetDedicatedNodes: 2

tasks:
  - id: train
    commandLine: python3 mirrored.py
    gang:
      framework: tensorflow
      roles:
        - {name: worker, numTasks: 2}
