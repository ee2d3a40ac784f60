"""Charts every throw. The outputs of the tasks that this one depends on are in inputs/."""

import json
from itertools import groupby
from pathlib import Path

WIDTH = 40

throws = [json.loads(path.read_text()) for path in sorted(Path("inputs").glob("*/throw.json"))]
lines = []
for ball, group in groupby(throws, lambda throw: throw["ball"]):
    metres = {throw["angle"]: throw["metres"] for throw in group}
    best = max(metres, key=metres.get)
    lines.append(f"{ball}: farthest at {best:g} degrees")
    for angle, distance in metres.items():
        bar = "#" * round(WIDTH * distance / metres[best])
        lines.append(f"  {angle:3g}  {bar:{WIDTH}} {distance:5.1f} m")

report = "\n".join(lines)
Path("report.txt").write_text(report + "\n")
print(report)
