"""The commands that act on this machine: they run, stop or back up its server, join it to a cluster, or let others in.

Only this package starts the code of the server, the engines and the coordinator.
"""
