"""The small processes that stand between the agent and its tasks.

A shim is the parent of one launch at a time, and is then used again. It is a subreaper, so every descendant of the
launch stays its descendant, whatever session or environment that takes, and it knows that all are gone when it has no
child left. One fork server makes the shims, which thus start in a millisecond and share most of their memory.

All that these modules import is paid for by every running task, so they use neither asyncio, logging nor msgspec.
"""
