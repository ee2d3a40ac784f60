"""Runs the core against the store and an engine. Nothing else applies an operation or commits.

`loop` applies operations, commits, and then sends replies and commands. Beside it run the jobs that wait for the disk
or the network: `logs`, `garbage_collector` and `notices`. It knows nothing of HTTP requests.
"""
