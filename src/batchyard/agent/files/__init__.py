"""The agent's directories: those of nodes and tasks, the trash, and the spool of logs.

Tasks can change these at any moment, so the code works through descriptors. It starts no process.
"""
