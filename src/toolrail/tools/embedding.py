"""Ranks texts by what they mean, with any embedder, and offers one that runs on the CPU."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolrail.errors import UsageError
from toolrail.tools.words import keywords
from toolrail.utils.extras import needs_extra

_MAX_TOKENS = 256


Embedder = Callable[[list[str]], Any]
"""Takes texts and returns a vector for each, as a list of lists of numbers or as an array."""

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BATCH = 96  # Within what hosted embedders take in one request.
_MAX_QUERY_WORDS = 64
_WORD_WEIGHT = 0.6
_LEXICAL_WEIGHT = 0.5


class LocalEmbedder:
    """Embeds texts with a mean-pooled sentence model in ONNX form. It needs the `embeddings` extra.

    Args:
        model: A Hugging Face repository, which is downloaded once, or a folder. Either holds `tokenizer.json` and
            `onnx/model.onnx`. The default is all-MiniLM-L6-v2 (90 MB), which knows English.
    """

    def __init__(self, model: str | PathLike[str] = "Xenova/all-MiniLM-L6-v2") -> None:
        with needs_extra("embeddings"):
            import onnxruntime
            from huggingface_hub import hf_hub_download
            from tokenizers import Tokenizer

        def locate(name: str) -> str:
            if isinstance(model, str) and not Path(model).is_dir():
                return hf_hub_download(model, name)
            return str(Path(model, name).resolve(strict=True))

        self._tokenizer = Tokenizer.from_file(locate("tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The other cores are the application's.
        self._session = onnxruntime.InferenceSession(locate("onnx/model.onnx"), options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        """Give one vector for each text. They go through the model singly, which spends no work on padding."""
        return [self._embed(text) for text in texts]

    def _embed(self, text: str) -> list[float]:
        tokens = self._tokenizer.encode(text)
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = self._session.run(None, {name: [given[name]] for name in self._inputs})[0]
        vector: list[float] = states[0].mean(axis=0).tolist()
        return vector


class SemanticIndex:
    """Keeps the vectors of whole texts and of their single words.

    A whole text's vector blurs its details. Single words keep them: "film" in a query finds "movie" in a parameter.
    """

    def __init__(self, texts: Sequence[str], embedder: Embedder) -> None:
        with needs_extra("embeddings"):
            import numpy as np

        self._embedder = embedder
        vocabulary: dict[str, int] = {}
        ids = [[vocabulary.setdefault(word, len(vocabulary)) for word in _words(text)] for text in texts]
        self._word_ids = np.concatenate(ids)
        self._starts = np.cumsum([0, *map(len, ids[:-1])])
        self._text_vectors = self._embed(list(texts))
        self._word_vectors = self._embed(list(vocabulary))

    def rank(self, query: str, lexical: Mapping[int, float], k: int) -> list[int]:
        """Give the positions of the best `k` texts, by their meaning and by their `lexical` scores together."""
        import numpy as np

        whole, *singles = self._embed([query, *_words(query)[:_MAX_QUERY_WORDS]])
        # Each word of the query earns a text the similarity of the text's nearest word.
        by_word = np.sum(
            [np.maximum.reduceat((self._word_vectors @ word)[self._word_ids], self._starts) for word in singles], axis=0
        )
        scores = _stretched(self._text_vectors @ whole) + _WORD_WEIGHT * _stretched(by_word)
        if lexical:
            scores[list(lexical)] += _LEXICAL_WEIGHT / max(lexical.values()) * np.array(list(lexical.values()))
        best: list[int] = np.argsort(-scores, kind="stable")[:k].tolist()
        return best

    def _embed(self, texts: list[str]) -> "NDArray[Any]":
        """Give each text a vector of length one."""
        import numpy as np

        batches = []
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            vectors = np.asarray(self._embedder(batch), dtype=np.float32)
            if vectors.ndim != 2 or len(vectors) != len(batch) or not np.isfinite(vectors).all():
                raise UsageError(
                    "An embedder must return one vector of finite numbers for each text. "
                    f"For {len(batch)} texts, this one returned an array of shape {vectors.shape}."
                )
            batches.append(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
        return np.concatenate(batches)


def _words(text: str) -> list[str]:
    """List a text's distinct words, and at least one. Numbers are values, which say nothing of the tool."""
    return [word for word in dict.fromkeys(keywords(text)) if not word.isdigit()] or [text]


def _stretched(scores: "NDArray[Any]") -> "NDArray[Any]":
    """Stretch scores to run from 0 to 1, so that the weights hold whatever range an embedder's similarities have."""
    low, high = scores.min(), scores.max()
    stretched: NDArray[Any] = (scores - low) / (high - low or 1.0)
    return stretched
