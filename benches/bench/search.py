"""How well a search finds the right sections, beside FTS5 alone, and how its time grows with the documents."""

import json
import random
import re
import shutil
import sqlite3
import statistics
from pathlib import Path
from typing import Any

from .lab import BINARY, Cost, Lab, goal, row, table, time
from .routing import data_folder, json_lines, output_of

TOP = 3
QUERIES = 300

Record = dict[str, Any]


def read(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def searcher(lab: Lab, folder: str, **keys: str) -> str:
    team = {"agents": {"Search": {"steps": {"search": folder, "results": TOP}}}, **keys}
    return lab.write("search.yaml", json.dumps(team))


def our_hits(lab: Lab, team: str, questions: list[str]) -> list[list[int]]:
    """Gives the numbers of the sections that each question finds."""
    rows = json_lines(lab, "questions.jsonl", [{"message": question} for question in questions])
    lines = output_of(lab, [BINARY, "batch", team, rows, "--no-store"])
    results = sorted(map(json.loads, lines), key=lambda result: result["line"])
    return [[int(Path(hit["path"]).stem) for hit in result["final_output"]] for result in results]


def fts5_hits(sections: list[Record], questions: list[str]) -> list[list[int]]:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = porter)")
    texts = [f"{section['heading']}\n{section['text']}" for section in sections]
    database.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", enumerate(texts))

    expressions = [" OR ".join(f'"{word}"' for word in re.findall(r"\w+", question)) for question in questions]
    select = f"SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank LIMIT {TOP}"
    return [[number for (number,) in database.execute(select, [expression])] for expression in expressions]


def score(hits: list[list[int]], sections: list[Record], questions: list[Record]) -> tuple[float, float]:
    """Gives the recall and the mean reciprocal rank."""
    recalls, reciprocal_ranks = [], []
    for numbers, question in zip(hits, questions, strict=True):
        found, relevant = [sections[number]["id"] for number in numbers], set(question["relevant"])
        recalls.append(len(relevant.intersection(found)) / len(relevant))
        reciprocal_ranks.append(next((1 / rank for rank, it in enumerate(found, 1) if it in relevant), 0))
    return statistics.mean(recalls), statistics.mean(reciprocal_ranks)


def quality(lab: Lab, data: Path) -> None:
    table(["Data", "System", "Recall", "MRR", "Goal"])
    for folder in sorted(path.parent for path in data.glob("*/sections.jsonl")):
        sections, questions = read(folder / "sections.jsonl"), read(folder / "questions.jsonl")
        texts = [question["question"] for question in questions]
        for number, section in enumerate(sections):
            lab.write(f"{folder.name}/{number}.md", f"# {section['heading']}\n\n{section['text']}")

        for system, hits in [
            ("crumb-agents", our_hits(lab, searcher(lab, folder.name), texts)),
            ("crumb-agents, `embeddings: none`", our_hits(lab, searcher(lab, folder.name, embeddings="none"), texts)),
            ("FTS5 alone", fts5_hits(sections, texts)),
        ]:
            recall, mrr = score(hits, sections, questions)
            has_goal = (folder.name, system) == ("help-docs", "crumb-agents")
            verdict = goal("0.71 and 0.86", recall >= 0.71 and mrr >= 0.86) if has_goal else ""
            row([folder.name, system, f"{recall:.3f}", f"{mrr:.3f}", verdict])


def write_passages(lab: Lab, words: list[str], count: int) -> None:
    """Each passage is a random run of 16 words, and each file has ten. Short ones keep the encoding bearable."""
    chance = random.Random(count)
    for number in range(count // 10):
        starts = [chance.randrange(len(words) - 16) for _ in range(10)]
        passages = [f"# Part {start}\n\n{' '.join(words[start : start + 16])}\n" for start in starts]
        lab.write(f"passages/{number}.md", "\n".join(passages))


def speed(lab: Lab, data: Path) -> None:
    sections, questions = read(data / "help-docs/sections.jsonl"), read(data / "help-docs/questions.jsonl")
    words = re.findall(r"[A-Za-z]+", " ".join(section["text"] for section in sections))
    messages = [{"message": question["question"]} for question in questions]

    def batch(team: str, count: int) -> Cost:
        rows = json_lines(lab, "queries.jsonl", (messages * count)[:count])
        return lab.measure([BINARY, "batch", team, rows, "--no-store", "--jobs", "1"], bool)

    idle_team = lab.write("idle.yaml", json.dumps({"agents": {"Idle": {"steps": {"template": "ok"}}}}))
    idle = lab.measure([BINARY, "run", idle_team, "hello"], bool)

    table(["Passages", "Files", "First indexing", "A whole `run`, unchanged files", "Added", "One query, warm"])
    for count in [10_000, 100_000]:
        write_passages(lab, words, count)
        team = searcher(lab, "passages")
        command = [BINARY, "run", team, messages[0]["message"]]

        first, later = lab.once(command, bool), lab.measure(command, bool)
        query = (batch(team, QUERIES + 1).wall - batch(team, 1).wall) / QUERIES
        row([f"{count:,}", f"{count // 10:,}", first, later, time(later.wall - idle.wall), time(query)])
        shutil.rmtree(lab.folder / "passages")


def measure_quality(lab: Lab) -> None:
    if data := data_folder(lab):
        quality(lab, data)


def measure_speed(lab: Lab) -> None:
    if data := data_folder(lab):
        speed(lab, data)
