"""Prints every table of docs/speed.md. Each benchmark gets a new process."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    "real_tables",
    "speed",
    "imputer",
    "first_call",
    "kept_match",
    "growth",
    "memory",
    "shapes",
    "sql_speed",
    "nearest_join",
    "rewriting",
    "uncertainty",
    "surveys",
]

if __name__ == "__main__":
    for name in SCRIPTS:
        print(f"benchmarks/{name}.py\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
