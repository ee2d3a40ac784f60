"""`srun`. One call of it is a step: some tasks, on some of the job's nodes.

`srun` forks a process for each node, and exchanges `frames` with it. For its own node that process is the tasks'
supervisor. For another it is a bridge, through a terminal of the API, to a supervisor in that member of the gang.
"""
