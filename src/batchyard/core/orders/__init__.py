"""Orders: the pieces of work that agents are given, the commands that carry them, and what their results mean.

orders.py alone takes and frees a node's slots and a machine's memory and GPUs. Nothing here decides what runs next.
"""
