# Trains with TensorFlow's MultiWorkerMirroredStrategy in two processes:
#
#     pip install tensorflow-cpu
#     batchyard run examples/tensorflow/job.yaml

files: .

tasks:
  - id: train
    commandLine: python3 mirrored.py
    gang:
      framework: tensorflow
      roles:
        - {name: worker, numTasks: 2}
