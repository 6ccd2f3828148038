"""What to say when a file's name or content belongs to another format."""

import os

from .tensors import starts_like_safetensors

FROM_PYTORCH = (
    "convert PyTorch's weights with safetensors.torch.save_file(torch.load(path, "
    "map_location='cpu', weights_only=True), 'weights.safetensors'), and give that file to "
    "load_torch_weights() or --weights"
)
SAFETENSORS, ONNX, GGUF = ".safetensors", ".onnx", ".gguf"
FORMAT_SUFFIXES = {
    SAFETENSORS,
    ONNX,
    GGUF,
    *(".pt", ".pth", ".pkl", ".pickle", ".joblib", ".npy", ".npz"),
    *(".h5", ".hdf5", ".keras", ".pb", ".tflite", ".json"),
    *(".csv", ".tsv", ".jsonl", ".txt", ".xlsx", ".parquet", ".png", ".jpg", ".zip"),
}
START_BYTES = 64


def suffix_of(path: str) -> str:
    return os.path.splitext(os.fsdecode(path))[1].lower()


def check_suffix(path: str, written: str) -> None:
    """Refuse a name that promises another format than the one with the suffix ``written``."""
    if (suffix := suffix_of(path)) in FORMAT_SUFFIXES - {written}:
        writers = {own: f"nnacl_py{own}.export(model, path)" for own in (ONNX, GGUF)}
        writer = (writers | {SAFETENSORS: "save()"}).get(suffix)
        raise ValueError(
            f"{path} would hold {written[1:]}, which programs that read {suffix} files cannot "
            f"open; end its name with {written}" + (f", or use {writer}" if writer else "")
        )


def holds_a_model(path: str) -> bool:
    """Tell by its start whether a file is safetensors or, if it is so named, ONNX or GGUF."""
    with open(path, "rb") as file:
        start = file.read(START_BYTES)
    is_onnx = suffix_of(path) == ONNX and start.startswith(b"\x08")  # the tag of its version
    is_gguf = suffix_of(path) == GGUF and start.startswith(b"GGUF")
    return is_onnx or is_gguf or (starts_like_safetensors(start) and not any(start[4:8]))


def advice(path: str, *, besides: str) -> str:
    """Says how to read this file, if its format is known, for a loader of ``besides``."""
    with open(path, "rb") as file:
        start = file.read(START_BYTES)
    if besides != SAFETENSORS and starts_like_safetensors(start):
        return "; for safetensors, use load_model() or load_torch_weights()"
    if start.startswith(b"version https://git-lfs"):
        return "; it is only Git LFS's pointer to one, so run `git lfs pull`"
    if start.startswith(b"GGUF"):
        return "; GGUF is written but never read, so use the model that it was made from"
    if start.startswith(b"\x93NUMPY") or (start.startswith(b"PK") and b".npy" in start):
        return "; for NumPy's arrays, use load_state_dict(numpy.load(path))"
    if start.startswith(b"\x89HDF") or suffix_of(path) == ".keras":
        return "; export a Keras model to ONNX, and use nnacl_py.onnx.load()"
    if start.startswith((b"PK", b"\x80")):
        return f"; pickles are never read, so {FROM_PYTORCH}"
    if besides != ONNX and start[0:3:2] == b"\x08\x12":  # the tags of its version and producer
        return "; for ONNX, use nnacl_py.onnx.load()"
    return ""
