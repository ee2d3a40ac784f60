"""`sbatch`: from a script and its options to a job on the server."""
