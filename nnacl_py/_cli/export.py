"""``export``."""

import os
from argparse import Namespace

from .._files.formats import GGUF, suffix_of
from .._model.model import Model
from .._predicting.opening import is_onnx, open_model
from .._predicting.pixels import Scaling, fixed_size, takes_images
from .._predicting.text_models import takes_text
from .._provenance.meaning import meaning_of
from .arguments import refuse
from .device_export import export_for_device
from .job import say
from .output import check_output, write_gguf, write_output


def _how_to_feed(model: Model) -> list[str]:
    if takes_text(model):
        return [f"it takes {', '.join(model.input)}, each (batch, tokens)"]
    if not takes_images(model):
        return []
    meaning, channels = meaning_of(model), model.input_shape[2]
    framing = meaning.framing_for(model.input_shape)
    height, width = fixed_size(model) or (framing.size if framing else ("height", "width"))
    lines = [f"it takes float32 of shape (batch, {channels}, {height}, {width})"]
    if meaning.normalize:
        mean, std = (part.round(3).tolist() for part in Scaling(meaning.normalize).statistics())
        lines.append(f"give it (pixels - mean) / std, for pixels to 255, mean {mean} and std {std}")
    return lines


def export(args: Namespace) -> None:
    is_for_device = args.file.lower().endswith(".nnacl")
    is_gguf = suffix_of(args.file) == GGUF
    if not (is_for_device or is_gguf or is_onnx(args.file)):
        raise ValueError(
            f"the file's name must end in .onnx, .gguf or .nnacl, unlike {args.file!r}"
        )
    if not is_gguf:
        refuse(args, ("type",), "is for a .gguf file")
    if os.path.realpath(args.file) == os.path.realpath(args.model):
        raise ValueError(f"{args.file} would replace --model; give it another name")
    if is_for_device:
        say(*export_for_device(args))
        return
    if args.batch_size is not None or args.max_length is not None:
        raise ValueError(
            "--batch-size and --max-length are for a .nnacl file; others take any size"
        )
    check_output(model := open_model(args.model), args.file)
    if is_gguf:
        say(*write_gguf(model, args.file, args.type))
    else:
        say(*write_output(model, args.file), *_how_to_feed(model))
