"""What the core holds in memory, and the owners of its queues, dirty marks, unit of work and gang records.

It decides nothing, and imports nothing else of the core.
"""

from batchyard.core.state.state import State, Subject

__all__ = ["State", "Subject"]
