"""Runs a sentence-embedding model on ONNX Runtime."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

Vectors = NDArray[np.float32]

MAX_TOKENS = 128
_TOKENS_IN_A_BATCH = 512


class Model:
    """The mean of a text's token vectors, as sentence-transformers computes it."""

    def __init__(self, source: str | Path) -> None:
        # Here, because it has no build for the newest Python, where words must still rank.
        import onnxruntime

        vocabulary, graph = _files(source)
        tokenizer = Tokenizer.from_file(str(vocabulary))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Searches run side by side, and ONNX Runtime's own threads spin while they wait.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        with graph.open("rb") as weights:
            self.digest = hashlib.file_digest(weights, "sha256").digest()
        self.width: int = self._run([self._tokenizer.encode("width").ids]).shape[1]

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row of length 1 for each text."""
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        # Texts of one length run together, so nothing is padded.
        by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        vectors = np.empty((len(texts), self.width), np.float32)
        for length, rows in by_length.items():
            step = _TOKENS_IN_A_BATCH // length
            for start in range(0, len(rows), step):
                batch = rows[start : start + step]
                vectors[batch] = self._run([tokens[row] for row in batch])
        return vectors

    def knows(self, word: str) -> bool:
        """Not if it has to spell the word out, for then all it sees is the look of the letters."""
        pieces = len(self._tokenizer.encode(word, add_special_tokens=False))
        return not word.isascii() or (len(word) > 1 and (pieces == 1 or len(word) >= 3 * pieces))

    def _run(self, batch: list[list[int]]) -> Vectors:
        ids = np.array(batch, np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        tokens = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        means = tokens.mean(axis=1)
        vectors: Vectors = means / np.linalg.norm(means, axis=1, keepdims=True)
        return vectors


def _files(source: str | Path) -> tuple[Path, Path]:
    folder = Path(source).expanduser()
    if isinstance(source, str) and not folder.exists() and not source.startswith(("/", ".", "~")):
        return _download(source, "tokenizer.json"), _download(source, "onnx/model.onnx")
    graph = folder / "model.onnx"
    files = folder / "tokenizer.json", graph if graph.exists() else folder / "onnx/model.onnx"
    for file in files:
        if not file.is_file():
            raise FileNotFoundError(f"there is no file {file}")
    return files


def _download(name: str, file: str) -> Path:
    # A copy at hand wins, so that a restart needs no network and gets the same weights.
    cached = try_to_load_from_cache(name, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
