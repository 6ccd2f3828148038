"""Downloading from the Hugging Face hub, into its cache."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._base.extras import needs_extra

BAR_DELAY_SECONDS = 2
HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def _cause(name: str, error: BaseException) -> str:
    """Returns an error's cause in one line.

    The library puts a request's status first, and what it means further down.
    """
    from huggingface_hub import errors

    chain = [error]
    while (earlier := chain[-1].__cause__) is not None:
        chain.append(earlier)
    if any(isinstance(one, errors.GatedRepoError) for one in chain):
        return f"{name} is gated: accept its terms on its page on the hub, then {LOG_IN}"
    if any(isinstance(one, errors.RepositoryNotFoundError) for one in chain):
        return (
            f"there is no folder {name}, and no such model on the hub; if it is private, {LOG_IN}"
        )
    if any(isinstance(one, errors.OfflineModeIsEnabled) for one in chain):
        return f"there is no folder {name}, the cache lacks it, and HF_HUB_OFFLINE is set"
    said = " ".join(str(chain[-1]).split()) or type(chain[-1]).__name__
    return f"the download of {name} failed, and may work if you try again: {said:.300}"


def downloaded(name: str, files: Sequence[str], revision: str | None = None) -> Path:
    """Returns the folder in the cache that has those of ``files`` which the model has."""
    with needs_extra("hub", "huggingface_hub"):
        import huggingface_hub
        from huggingface_hub.utils import tqdm

    class LateBar(tqdm):
        """Shows nothing where the cache has the files."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": BAR_DELAY_SECONDS})

    try:
        found = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=list(files), tqdm_class=LateBar
        )
    except Exception as error:  # each of its transports has classes of its own
        raise OSError(_cause(name, error)) from error
    return Path(found)
