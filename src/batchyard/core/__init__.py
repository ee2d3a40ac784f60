"""Every scheduling decision. No clock, socket, thread or database is imported here.

Start at scheduler.py. Each folder may import only from those before it:
state, account, orders, tasks, gangs, pools, jobs, placement, explain.
"""
