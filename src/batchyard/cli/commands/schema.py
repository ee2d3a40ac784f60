"""`batchyard schema`."""

import json


def schema() -> None:
    """Print the JSON Schema of job files, for an editor."""
    from batchyard.cli.jobfile.grammar import json_schema

    print(json.dumps(json_schema(), indent=2))
