"""Throws one ball through still air, and notes how far it flies."""

import argparse
import json
import math
from pathlib import Path

GRAVITY = 9.81  # m/s²
AIR_DENSITY = 1.2  # kg/m³
STEP = 0.0001  # s
# Mass in kg, diameter in m, drag coefficient, and a strong throw's speed in m/s.
BALLS = {
    "shot put": (7.26, 0.12, 0.47, 14),
    "baseball": (0.145, 0.074, 0.35, 40),
    "table tennis": (0.0027, 0.04, 0.45, 30),
}


def distance(ball: str, angle: float) -> float:
    mass, diameter, coefficient, speed = BALLS[ball]
    drag = AIR_DENSITY * coefficient * math.pi * diameter**2 / 8 / mass
    x = y = 0.0
    vx, vy = speed * math.cos(math.radians(angle)), speed * math.sin(math.radians(angle))
    while y >= 0:
        slowing = drag * math.hypot(vx, vy)
        vx, vy = vx - slowing * vx * STEP, vy - (slowing * vy + GRAVITY) * STEP
        x, y = x + vx * STEP, y + vy * STEP
    return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ball", choices=BALLS)
    parser.add_argument("--angle", type=float, required=True, help="degrees above the ground")
    throw = parser.parse_args()
    metres = distance(throw.ball, throw.angle)
    Path("throw.json").write_text(json.dumps({"ball": throw.ball, "angle": throw.angle, "metres": metres}))
    print(f"{throw.ball} at {throw.angle:g} degrees: {metres:.1f} m")


if __name__ == "__main__":
    main()
