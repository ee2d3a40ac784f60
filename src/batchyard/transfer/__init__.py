"""Moves files between a node and HTTP, Blob Storage or the account's own storage.

Transfers run in processes of their own (__main__.py, then dispatch.py), so imports here cost every staged task time.
It touches only the paths that its transfer names, and may import only model, host and backoff.
"""
