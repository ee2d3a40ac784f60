"""The options of `sbatch` and `srun`: one table, its parser, and what the values mean."""
