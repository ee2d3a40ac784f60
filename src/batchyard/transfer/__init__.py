"""Moves files between a node and HTTP, Blob Storage or the account's own storage.

Each transfer is a process of its own (__main__.py, then dispatch.py), so imports here cost every staged task time.
It touches only the paths that its transfer names, and may import only model, host and backoff.
"""
