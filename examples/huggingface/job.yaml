# Fine-tunes a small model from Hugging Face with Trainer in two processes. One is killed halfway, and the retry goes
# on from the last checkpoint. The first run downloads the model, about 90 MB.
#
#     pip install torch transformers accelerate
#     batchyard run examples/huggingface/job.yaml

files: .
outputs: [model]

tasks:
  - id: train
    commandLine: python3 train.py --kill-at-step 25
    constraints: {maxTaskRetryCount: 1}
    gang:
      framework: pytorch
      roles:
        - {name: worker, numTasks: 2}
