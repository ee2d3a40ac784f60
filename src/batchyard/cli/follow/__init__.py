"""Tasks' output: the follower that `run`, `attach` and `logs` share, and the command `logs`."""
