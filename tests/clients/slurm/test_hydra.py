"""Hydra's launcher for Slurm, with its own defaults."""


def test_a_sweep_runs_as_an_array(program, tmp_path):
    program("with_hydra.py", "--multirun", "hydra/launcher=submitit_slurm", "hydra.sweep.dir=sweep", "+rate=1,2,5")
    assert [(tmp_path / f"sweep/{index}/result").read_text() for index in range(3)] == ["2 0", "4 1", "10 2"]
