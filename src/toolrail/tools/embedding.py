"""A ready embedder for tool search, which runs on the CPU."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from toolrail.utils.extras import needs_extra

_MAX_TOKENS = 256


class LocalEmbedder:
    """A mean-pooled sentence model in ONNX form. It needs the `embeddings` extra.

    `model` is a Hugging Face repository, downloaded once, or a folder. Either holds `tokenizer.json` and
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
        """One vector a text. They go through the model singly, which spends no work on padding."""
        return [self._embed(text) for text in texts]

    def _embed(self, text: str) -> list[float]:
        tokens = self._tokenizer.encode(text)
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = self._session.run(None, {name: [given[name]] for name in self._inputs})[0]
        vector: list[float] = states[0].mean(axis=0).tolist()
        return vector
