"""A sentence model, run by ONNX Runtime on one text at a time, so that no padding or batch changes a bit."""

import importlib
import json
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from dpipe.errors import InputError
from dpipe.space.points import Floats

# The files that are read, by the names of their arrays in a store. The first two are needed.
FILES = {
    "network": "onnx/model.onnx",
    "tokenizer": "tokenizer.json",
    "tokenizer_config": "tokenizer_config.json",
    "sentence_config": "sentence_bert_config.json",
    "pooling": "1_Pooling/config.json",
    "modules": "modules.json",
}
POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
}
USUAL_TOKENS = 512
# No token is this long, so a text can be cut before it is split.
TOKEN_CHARACTERS = 100
POOLED = "sentence_embedding"


def import_extra(name: str) -> ModuleType:
    """A library of `dpipe[text]`, which reports nothing to its maker."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"A sentence model needs {name}. Run `pip install 'dpipe[text]'` wherever the store is fitted or "
            "opened."
        ) from error


class SentenceModel:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        runtime = import_extra("onnxruntime")
        tokenizers = import_extra("tokenizers")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        # Workers have one thread each, and a pool of threads would not survive a fork.
        options.intra_op_num_threads = 1
        self._session = runtime.InferenceSession(files["network"], options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = POOLED if POOLED in outputs else outputs[0]
        if self._output != POOLED and b"Dense" in files.get("modules", b""):
            raise ValueError("its dense layer is not in the ONNX file")

        def config(name: str) -> Any:
            return json.loads(files.get(name, b"{}"))

        self._pool = POOLINGS[_pooling(config("pooling"))]
        tokenizer = tokenizers.Tokenizer.from_str(files["tokenizer"].decode())
        self._tokens = (
            config("sentence_config").get("max_seq_length")
            or (tokenizer.truncation and tokenizer.truncation.max_length)
            or int(min(config("tokenizer_config").get("model_max_length", USUAL_TOKENS), USUAL_TOKENS))
        )
        tokenizer.truncation = tokenizers.Truncation(self._tokens)
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()

    def __call__(self, text: str) -> Floats:
        text = text[: self._tokens * TOKEN_CHARACTERS].encode(errors="replace").decode()
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size)[None],
        }
        (output,) = self._session.run([self._output], {name: given[name] for name in self._inputs})
        vectors: Floats = output[0].astype(np.float64)
        return vectors if vectors.ndim == 1 else self._pool(vectors)


def _pooling(config: Mapping[str, Any]) -> str:
    """sentence-transformers writes either the mode's name, or a flag for each mode."""
    flagged = [key.split("_")[2] for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = flagged or [config.get("pooling_mode", "mean")]
    if len(modes) > 1 or modes[0] not in POOLINGS:
        raise ValueError(f"its pooling is {' and '.join(modes)}, and not one of {', '.join(POOLINGS)}")
    return str(modes[0])
