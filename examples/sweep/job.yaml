# At what angle does a ball fly farthest? In a vacuum it is 45 degrees. This finds out for air:
#
#     batchyard run examples/sweep/job.yaml

files: .                            # Every task has a directory of its own, with a copy of this folder.
outputs: [throw.json, report.txt]   # These go on to the tasks that wait for them, and come back to you.

tasks:
  - id: throw
    sweep:                          # A task for each ball at each angle: throw-01 to throw-15.
      ball: [shot put, baseball, table tennis]
      angle: 25-45:5
    commandLine: python3 throw.py {ball} --angle {angle}

  - id: report
    dependsOn: throw                # The whole sweep.
    commandLine: python3 report.py
