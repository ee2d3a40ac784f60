"""Runs processes and keeps their files on one machine, as the orders in model/protocol/ tell it to.

It decides nothing about what runs where. It owns its directory and the processes that it starts, and may import only
model, host and transfer. Start at agent.py, then orders/executor.py.
"""
