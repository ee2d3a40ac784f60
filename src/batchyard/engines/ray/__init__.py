"""The Ray engine, with a folder for each kind of process.

    server           driver process        each host of the cluster
    engine.py  <-->  driver/         <-->  host/ (an actor)  <-->  agent
             frames.py          Ray calls                local engine

`setup/` starts the Ray nodes on which all this runs. The server is no Ray driver itself, so it outlives a restart of
the head.
"""

# What `batchyard join` gives its Ray node. The resource lets one actor onto the host, and the variable tells that actor
# where to keep its agent.
NODE_RESOURCE = "batchyard_node"
DIRECTORY_VARIABLE = "BATCHYARD_MACHINE_DIR"
# In that directory: the Ray namespace of the server that it belongs to, a slash, and the machine's name.
OWNER_FILE = "tenant"
