"""What goes with a model into a file of another format, so that it can be used from there."""

from typing import Any

from .model import Model

PREPROCESSING_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "chat_template.jinja", "preprocessor_config.json"),
)


def travelling_metadata(model: Model) -> dict[str, Any]:
    """Its metadata and, for a pretrained model, what its checkpoint says of the inputs."""
    if (origin := model._origin) is None:
        return model.metadata
    files = {}
    for name in (name for name in PREPROCESSING_FILES if name in origin.files):
        try:
            files[name] = origin.files[name].decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise ValueError(f"{name} of {origin.source} is not UTF-8 text") from None
    carried: dict[str, Any] = {"task": origin.task, "files": files}
    if origin.longest is not None:
        carried |= {"longest": origin.longest, "end_ids": list(origin.end_ids)}
    return carried | model.metadata
