# Counts the lines of Python's standard library on three nodes:
#
#     batchyard run examples/stdlib-lines/job.yaml
#
# Preparation copies the sources to each node, 16 tasks count a share each, and release removes the copies.
# The shares go through the account's storage to a last task, which adds them up. All come back to outputs/.
# A command line is split into words but is not given to a shell, so each script is one word in single quotes.

outputs: [share.json, total.json]

pool:
  id: stdlib-lines
  targetDedicatedNodes: 3
  taskSlotsPerNode: 2
  taskSchedulingPolicy: {nodeFillType: spread}

job:
  # Runs once on each node, before the first of the job's tasks there.
  jobPreparationTask:
    commandLine: |
      python3 -c '
      import os, pathlib, shutil, sysconfig

      library = pathlib.Path(sysconfig.get_path("stdlib"))
      copies = pathlib.Path(os.environ["AZ_BATCH_NODE_SHARED_DIR"], os.environ["AZ_BATCH_JOB_ID"])
      for folder, subfolders, names in os.walk(library):
          subfolders[:] = set(subfolders) - {"site-packages", "dist-packages", "__pycache__"}
          target = copies / pathlib.Path(folder).relative_to(library)
          target.mkdir(parents=True, exist_ok=True)
          for name in names:
              if name.endswith(".py"):
                  shutil.copy(pathlib.Path(folder, name), target)
      '

  # Runs on each prepared node when the job ends, however it ends.
  jobReleaseTask:
    commandLine: sh -c 'rm -rf "$AZ_BATCH_NODE_SHARED_DIR/$AZ_BATCH_JOB_ID"'

tasks:
  # Task count-N takes every 16th file, starting from the Nth.
  - id: count
    sweep: {share: 1-16}
    commandLine: |
      python3 -c '
      import json, os, pathlib, sys

      copies = pathlib.Path(os.environ["AZ_BATCH_NODE_SHARED_DIR"], os.environ["AZ_BATCH_JOB_ID"])
      files = sorted(copies.rglob("*.py"))[int(sys.argv[1]) - 1 :: 16]
      lines = sum(file.read_bytes().count(b"\n") for file in files)
      pathlib.Path("share.json").write_text(json.dumps(dict(lines=lines, files=len(files))))
      print(lines, "lines in", len(files), "files on", os.environ["AZ_BATCH_NODE_ID"])
      ' {share}

  # A task finds its parents' outputs in inputs/PARENT/.
  - id: merge
    dependsOn: [count]
    commandLine: |
      python3 -c '
      import json, pathlib

      shares = [json.loads(file.read_text()) for file in pathlib.Path("inputs").glob("*/share.json")]
      lines, files = (sum(share[key] for share in shares) for key in ("lines", "files"))
      pathlib.Path("total.json").write_text(json.dumps(dict(lines=lines, files=files)))
      print(lines, "lines in", files, "files, from", len(shares), "shares")
      '
