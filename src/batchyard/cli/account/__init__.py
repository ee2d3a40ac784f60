"""What the commands do with a running server: list, await and change its pools, jobs and tasks, and move its files.

It talks to the server only through `client`, and prints through `output`.
"""
