"""What clients write: pools, jobs, tasks and their parts, as frozen types that check themselves.

wire.py reads and writes them. They know nothing of records.
"""
