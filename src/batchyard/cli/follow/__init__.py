"""Tasks' output: the follower that `run`, `attach` and `logs` share, and the command `logs`.

`follower` reads the server's frames, `printer` puts them in order, and `writers` write the bytes. It changes no job.
"""
