"""The file: a header from the gguf package, and then the tensors, a few rows at a time."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf import GGUFValueType as Value

from .._base import checks
from .._base.checks import Shape
from .._files.formats import GGUF, check_suffix
from .._files.replacing import check_replaceable, replace_file
from .._files.tensors import Deferred
from .._model.model import Model, lock_of, network_of
from .._predicting.text_models import tokenizer_of
from .._provenance.meaning import origin_of, provenance_of
from .._provenance.publishing import stored_tensors
from ._architectures import Architecture, Tensors, architecture_of
from ._modelfile import modelfile_settings, write_modelfile
from ._vocabulary import vocabulary_keys

BLOCK_VALUES = 1 << 18  # are converted at a time
VALUE_TYPES = {
    bool: Value.BOOL,
    int: Value.UINT32,
    float: Value.FLOAT32,
    str: Value.STRING,
    list: Value.ARRAY,
}


class Contents(NamedTuple):
    architecture: Architecture
    vocabulary: dict[str, Any]
    modelfile: str | None


def contents_of(model: Model) -> Contents:
    """Settle all but the weights' values, or refuse the model."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, not {model!r:.60}")
    if (origin := origin_of(model)) is None or origin.task != "generate":
        raise ValueError('GGUF is for language models, as from from_pretrained(source, "generate")')
    try:
        tensors = stored_tensors(network_of(model), origin, provenance_of(model).adapters)
        architecture = architecture_of(origin.config, tensors)
        tokenizer = tokenizer_of(model, origin.source)
        vocabulary = vocabulary_keys(tokenizer, model.output_shape[-1])
    except ValueError as error:
        raise ValueError(f"{origin.source} cannot be written as GGUF: {error}") from None
    return Contents(architecture, vocabulary, modelfile_settings(tokenizer, vocabulary))


def _kinds(tensors: Tensors, asked: Kind) -> dict[str, Kind]:
    head = "output.weight" if "output.weight" in tensors else "token_embd.weight"

    def kind(name: str, shape: Shape) -> Kind:
        if len(shape) == 1 or name == "position_embd.weight":
            return Kind.F32
        if shape[1] % gguf.GGML_QUANT_SIZES[asked][0]:  # a row must be whole blocks
            return Kind.F16
        # The head's errors go straight into the logits, so llama.cpp's quantizer spares it too.
        return Kind.Q8_0 if name == head and asked == Kind.Q4_0 else asked

    return {name: kind(name, tensor.shape) for name, tensor in tensors.items()}


def _size(shape: Shape, kind: Kind) -> int:
    return math.prod(gguf.quant_shape_to_byte_shape(shape, kind))


def _padded(size: int) -> bytes:
    return bytes(-size % gguf.GGUF_DEFAULT_ALIGNMENT)


def _header(contents: Contents, kinds: dict[str, Kind], asked: Kind) -> bytes:
    name, own_keys, tensors = contents.architecture
    keys = {f"{name}.{key}": value for key, value in own_keys.items()}
    keys |= {f"tokenizer.{key}": value for key, value in contents.vocabulary.items()}
    file_type = "ALL_F32" if asked == Kind.F32 else f"MOSTLY_{asked.name}"
    with tempfile.TemporaryDirectory() as folder:  # the package writes only to a path
        writer = gguf.GGUFWriter(path := Path(folder, "header"), name)
        writer.add_file_type(gguf.LlamaFileType[file_type])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        for key, value in keys.items():
            writer.add_key_value(key, value, VALUE_TYPES[type(value)])
        for key, (shape, _, dtype, _) in tensors.items():
            writer.add_tensor_info(key, shape, dtype, _size(shape, kinds[key]), kinds[key])
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()
        header = path.read_bytes()
    return header + _padded(len(header))


def _encoded(name: str, tensor: Deferred, kind: Kind) -> Iterator[bytes]:
    step = max(BLOCK_VALUES // tensor.shape[-1], 1)
    parts = map(np.atleast_2d, tensor.blocks())
    for rows in (part[n : n + step] for part in parts for n in range(0, len(part), step)):
        with np.errstate(all="ignore"):
            block = gguf.quantize(np.ascontiguousarray(rows), kind)
            if not np.isfinite(gguf.dequantize(block, kind)).all():
                raise ValueError(f"{name} has a value that is NaN, or too large for {kind.name}")
        yield block.tobytes()
    yield _padded(_size(tensor.shape, kind))


def write_model(model: Model, path: str, type_name: str) -> str | None:
    check_suffix(path, GGUF)
    check_replaceable(path)
    if not Path(path).name.isprintable():
        raise ValueError(f"a Modelfile cannot name {path!r}; leave out its unprintable characters")
    contents, asked = contents_of(model), Kind[type_name.upper()]
    tensors = contents.architecture.tensors
    kinds = _kinds(tensors, asked)
    weights = (piece for name in tensors for piece in _encoded(name, tensors[name], kinds[name]))
    with lock_of(model):
        replace_file(path, itertools.chain([_header(contents, kinds, asked)], weights))
    if contents.modelfile is None:
        checks.warn(f"{path} has no Modelfile: we cannot put its chat template in Ollama's form")
        return None
    return write_modelfile(path, contents.modelfile)
