"""Routes with semantic-router's defaults, on the encoder that crumb-agents uses.

Arguments: the model's folder, a CSV of examples, a CSV of messages. It prints each message's route, and then the
milliseconds that one decision took.
"""

import csv
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import DenseEncoder
from tokenizers import Tokenizer

folder, examples_path, messages_path = sys.argv[1:]
session = onnxruntime.InferenceSession(f"{folder}/onnx/model_quantized.onnx")
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
tokenizer.no_padding()


def encode(text: str) -> list[float]:
    ids = numpy.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
    vector = session.run(None, inputs)[0][0].mean(axis=0)
    return list(vector / numpy.linalg.norm(vector))


class MiniLM(DenseEncoder):
    def __call__(self, docs: list[Any]) -> list[list[float]]:
        return [encode(doc) for doc in docs]


def rows(path: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(path).read_text().splitlines(keepends=True)))


utterances = defaultdict(list)
for row in rows(examples_path):
    utterances[row["agent"]].append(row["message"])
routes = [Route(name=name, utterances=texts) for name, texts in utterances.items()]
router = IndexedRouter(encoder=MiniLM(name="minilm"), routes=routes)

messages = [row["message"] for row in rows(messages_path)]
started = time.perf_counter()
for message in messages:
    print(router(message).name)
print((time.perf_counter() - started) * 1000 / len(messages))
