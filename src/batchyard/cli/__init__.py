"""The batchyard command. It reaches a server through `client`, and only `admin` runs or stops one in this process.

`commands` reads the arguments. `run`, `account`, `follow` and `admin` do the work, with what `status` asks the server,
what `jobfile` and `files` read from the disk, and the forms that `output` has for an answer.
"""
