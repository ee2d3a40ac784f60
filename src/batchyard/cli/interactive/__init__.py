"""Connects the user's terminal to a command in a task, for `run -i` and `exec`."""
