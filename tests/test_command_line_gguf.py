"""``export`` and ``train`` write GGUF."""

from .chat_templates import turns
from .commands import nnacl, refusal  # noqa: F401
from .pretrained_folders import change_json
from .test_gguf import model, path, read  # noqa: F401
from .tokenizer_files import write_json_lines

# ruff: noqa: F811


def test_the_command_export(nnacl, model, path, tmp_path):
    assert "ollama create NAME -f Modelfile" in nnacl("export --model model tuned.gguf").err
    assert read(path)[1]["token_embd.weight"] == "Q8_0"
    nnacl("export --model model tuned.gguf --type F32")
    assert read(path)[1]["token_embd.weight"] == "F32"
    assert read(f"{path}.previous")[1]["token_embd.weight"] == "Q8_0"
    assert "--type is for" in refusal(nnacl, "export --model model tuned.onnx --type f16")
    assert "never read" in refusal(nnacl, "export --model tuned.gguf tuned.onnx")
    (tmp_path / "notes.gguf").write_text("mine")
    assert "is not a model" in refusal(nnacl, "export --model model notes.gguf")


def test_train_writes_it_and_keeps_the_whole_model(nnacl, model, path, tmp_path):
    rows = [{"messages": turns(f"a {n}", "teal")} for n in range(8)]
    write_json_lines(tmp_path / "chats.jsonl", rows)
    train = "train --model model --data chats.jsonl --epochs 1 --output tuned.gguf"
    nnacl(train)
    nnacl("export --model tuned.gguf.safetensors again.gguf")
    assert path.read_bytes() == (tmp_path / "again.gguf").read_bytes()
    change_json(tmp_path / "model/config.json", hidden_act="relu")
    error = refusal(nnacl, train)
    assert "hidden_act silu" in error and "epoch" not in error
