#!/usr/bin/env python3
"""Checks the model names that this project uses against the retirement dates in LiteLLM's table of models.

Run it before a release. It exits with 1 if a model is retired, is about to be, or is not in the table.
"""

import argparse
import datetime
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# The changelog and the tests name old models on purpose.
SEARCHED = ["README.md", "agents", "docs", "examples", "src"]
MODEL_NAME = re.compile(r"\b(?:gpt-\d|claude-[a-z]+-\d|gemini-\d|grok-\d)(?:[\w.-]*\w)?")
TABLE_IN_WHEEL = "litellm/model_prices_and_context_window_backup.json"
NOTICE = datetime.timedelta(days=90)


def download_table() -> bytes:
    """Reads the table from LiteLLM's latest wheel. Nothing in the wheel is run."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "--only-binary", ":all:", "--dest", folder, "litellm"], check=True)

        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(TABLE_IN_WHEEL)


def named_models() -> dict[str, str]:
    """Returns each model's name, with the first file that has it."""
    listing = subprocess.run(["git", "ls-files", "-z", *SEARCHED], cwd=ROOT, capture_output=True, text=True, check=True)

    models: dict[str, str] = {}
    for file in filter(None, listing.stdout.split("\0")):
        for name in MODEL_NAME.findall((ROOT / file).read_text(errors="ignore")):
            models.setdefault(name, file)
    return models


def problem_with(entry: dict[str, Any] | None) -> str | None:
    if entry is None:
        return "is not in the table"

    retirement = entry.get("deprecation_date")
    if retirement and datetime.date.fromisoformat(retirement) <= datetime.date.today() + NOTICE:
        return f"has the retirement date {retirement}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, help="a copy of the table, in place of the download")
    copy = parser.parse_args().table

    table = json.loads(copy.read_bytes() if copy else download_table())
    models = named_models()
    problems = {name: problem_with(table.get(name)) for name in models}

    for name, file in models.items():
        print(f"{name} ({file}) {problems[name] or 'is current'}")
    return 1 if not models or any(problems.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
