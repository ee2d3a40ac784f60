# The script of job.yaml, with Batchyard's coordination service in place of the one in worker 0:
#
#     pip install tensorflow-cpu
#     batchyard run examples/tensorflow/hosted.yaml

files: .

tasks:
  - id: train
    commandLine: python3 mirrored.py
    gang:
      framework: tensorflow
      coordination: hosted
      roles:
        - {name: worker, numTasks: 2}
