# Trains with TensorFlow's ParameterServerStrategy:
#
#     pip install tensorflow-cpu
#     batchyard run examples/tensorflow/parameter-server.yaml

files: .

tasks:
  - id: train
    commandLine: python3 parameter_server.py
    gang:
      framework: tensorflow
      # Workers and ps serve for ever, and are stopped when the chief is done.
      roles:
        - {name: chief, numTasks: 1}
        - {name: worker, numTasks: 2}
        - {name: ps, numTasks: 1}
