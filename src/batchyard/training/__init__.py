"""What training frameworks need of a gang. It uses only `model`.

The core calls `environment` and `secondary_failures`, which are pure. `hosted` is the process that an agent starts
for each attempt, to run the service in `coordination`.
"""
