"""What only `batchyard run` and `batchyard outputs` need: from flags to a plan, to a job, to its end."""
