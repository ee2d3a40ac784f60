"""A Hydra application. Its launcher is chosen on the command line."""

import os
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig


@hydra.main(version_base=None)
def main(config):
    folder = Path(HydraConfig.get().runtime.output_dir)
    (folder / "result").write_text(f"{config.rate * 2} {os.environ['SLURM_ARRAY_TASK_ID']}")


if __name__ == "__main__":
    main()
