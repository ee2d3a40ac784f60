from tests.slurm.wrapper.conftest import node

__all__ = ["node"]
