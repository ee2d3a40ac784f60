"""Where agents live, and how messages reach them.

An engine starts agents, reconnects to them, carries commands and reports, and says when a machine is lost. It decides
nothing about tasks. `base` is the interface that the service uses, `local` runs one agent on this machine, and `ray`
runs a local engine on each host of a cluster. Engines use `host` and `model`, and of `agent` only its journal.
"""
