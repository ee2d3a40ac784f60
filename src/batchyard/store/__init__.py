"""The two SQLite databases: the scheduler's records, and the tasks' logs. All SQL is here.

`database` and `logs` are their only writers. Any thread may read through `reader`, with the `queries`.
"""
