"""How a job or a task stands, why it waits or failed, and what to type next.

It only asks the server, and changes nothing there.
"""
