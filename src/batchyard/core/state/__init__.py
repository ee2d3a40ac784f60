from batchyard.core.state.state import State, Subject

__all__ = ["State", "Subject"]
