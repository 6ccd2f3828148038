"""``export``."""

from argparse import Namespace

from .._base.system import path_key
from .._files.formats import GGUF, suffix_of
from .._predicting.opening import is_onnx, open_model
from .._tasks import media
from .._tasks.options import refuse
from .._training.progress import say
from .device_export import export_for_device
from .output import check_output, write_gguf, write_output


def export(args: Namespace) -> None:
    is_for_device = args.file.lower().endswith(".nnacl")
    is_gguf = suffix_of(args.file) == GGUF
    if not (is_for_device or is_gguf or is_onnx(args.file)):
        raise ValueError(
            f"the file's name must end in .onnx, .gguf or .nnacl, unlike {args.file!r}"
        )
    if not is_gguf:
        refuse(args, ("type",), "is for a .gguf file")
    if path_key(args.file) == path_key(args.model):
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
        say(*write_output(model, args.file), *media.of_model(model).feeding(model))
