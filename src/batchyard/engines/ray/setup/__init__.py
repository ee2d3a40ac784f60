"""Starts, adopts and ends Ray's own processes: a server's head, and the node of a machine that joins.

Ray is an optional dependency, so the modules that a server or a command imports load it only when they are called.
"""
