"""What agents, engines, the server and clients all need of the Linux machine that they are on.

That is processes, descriptors, GPUs, TLS trust, and the agent's home, socket and lease. It may import only model.
"""
