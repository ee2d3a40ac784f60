"""What an agent, its engine and the server all need of the Linux machine that they are on.

That is processes, descriptors, GPUs, and the agent's home, socket and lease. It may import only model.
"""
