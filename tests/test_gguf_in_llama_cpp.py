"""llama.cpp reads our GGUF files, and gives our ids, our probabilities and our answers."""

import json

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._predicting.text_models import tokenizer_of
from nnacl_py._provenance.meaning import record
from nnacl_py._text.chat import Chat

from . import llama_cpp
from .chat_templates import template_of, turns
from .gguf_models import (
    LLAMA3_WORDS,
    TOKENIZERS,
    change_steps,
    split_by,
    write_model,
    write_with_tokenizer,
)
from .pretrained_folders import LLAMA_3_ROTARY, change_json, disturb
from .tokenizer_files import added_token

TEXTS = [
    *("in 12345", "a  1", "x\n\n1. teal", "a\n    12 3312 ½²", " teal  a [", "It's THEY'LL.\n\n"),
    *("café naïve ÉCOLE", "🙂 👩‍💻 日本語", "\tteal\r\n   ", "<s>a</s> teal<s> a"),
    *("<|im_start|>user\nin<|im_end|>\n", "a<think> teal</think>", "<start_of_turn>a"),
]
LINEAR = {"rope_type": "linear", "factor": 4.0}
GEMMA = {"head_dim": 32, "num_hidden_layers": 7, "sliding_window": 5, "query_pre_attn_scalar": 20}
MODELS = {
    "llama, 9 heads and 3 key heads": (
        "llama",
        {"hidden_size": 72, "num_attention_heads": 9, "num_key_value_heads": 3},
    ),
    "llama with biases": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "head_dim": 8, "rope_parameters": LINEAR},
    ),
    "llama 3": ("llama", {"rope_parameters": LLAMA_3_ROTARY, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", {}),
    "gpt2 with its own head": ("gpt2", {"tie_word_embeddings": False, "n_inner": 96}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "mistral": ("mistral", {"sliding_window": None}),
    "smollm3": ("smollm3", {"num_hidden_layers": 5, "no_rope_layer_interval": 4}),
    "gemma 3": ("gemma3_text", GEMMA | {"sliding_window_pattern": 6, "rope_scaling": LINEAR}),
    "gemma 3, otherwise": (
        "gemma3_text",
        GEMMA | {"num_hidden_layers": 3, "rope_local_base_freq": 30, "final_logit_softcapping": 5},
    ),
}
PROMPT = np.random.default_rng(0).integers(3, 260, 40).tolist()
LETTERS = range(3, 97)  # the server fails on bytes that make no text, so answers keep to these ids


@pytest.fixture
def served(tmp_path):
    llama_cpp.program()

    def serve(model, type="f32"):
        nn.gguf.export(model, tmp_path / "model.gguf", type)
        return llama_cpp.serving(tmp_path / "model.gguf")

    return serve


def completion(post, prompt, count, **options):
    greedy = {"temperature": 0, "return_tokens": True, "cache_prompt": False}
    return post("/completion", prompt=prompt, n_predict=count, **greedy, **options)


def greedy(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(LETTERS[model.predict({"input_ids": np.array([ids])})[0, -1, LETTERS].argmax()])
    return ids[len(prompt) :]


def error_of_log_probabilities(post, model):
    logits = model.predict({"input_ids": np.array([PROMPT])})[0, -1].astype(np.float64)
    ours = logits - np.logaddexp.reduce(logits)
    answer = completion(post, PROMPT, 1, n_probs=len(ours), logit_bias=[[LETTERS[0], 1000]])
    theirs = answer["completion_probabilities"][0]["top_logprobs"]
    assert len(theirs) == len(ours)
    return max(abs(entry["logprob"] - ours[entry["id"]]) for entry in theirs) / logits.std()


def assert_same_ids(post, tokenizer):
    for text, ids in zip(TEXTS, tokenizer.encode(TEXTS)):
        assert post("/tokenize", content=text)["tokens"] == ids.tolist(), text


def assert_same_chat(post, tokenizer, messages):
    ids = Chat(tokenizer).prompt(messages)[0].tolist()
    text = post("/apply-template", messages=messages)["prompt"]
    assert post("/tokenize", content=text, add_special=True)["tokens"] == ids, text
    return ids


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENIZERS)
def test_it_gives_our_ids(name, tmp_path, served):
    model = nn.from_pretrained(write_with_tokenizer(tmp_path / "model", name), "generate")
    with served(model) as post:
        assert_same_ids(post, tokenizer := tokenizer_of(model, "it"))
        assert_same_chat(post, tokenizer, turns("in 12345", "teal", "a  1"))


@pytest.mark.slow
def test_gemmas_added_runs_of_spaces_are_read_and_written_as_spaces(tmp_path, served):
    folder = write_with_tokenizer(tmp_path / "model", "gemma")
    file = json.loads((path := folder / "tokenizer.json").read_text())
    spaces = added_token("▁▁", False, normalized=False) | {"id": file["model"]["vocab"]["▁▁"]}
    change_json(path, added_tokens=[*file["added_tokens"], spaces])
    model = nn.from_pretrained(folder, "generate")
    with served(model) as post:
        assert_same_ids(post, tokenizer_of(model, "it"))
        assert post("/detokenize", tokens=[spaces["id"]])["content"] == "  "


@pytest.mark.slow
@pytest.mark.parametrize("style", ["chatml", "llama2", "llama3", "gemma"])
def test_it_writes_our_chats(style, tmp_path, served):
    marked = {"chat_template": template_of(style, marked=True)}
    folder = write_model(tmp_path / "model", "llama", style, tokenizer=marked)
    change_steps(folder, split_by(LLAMA3_WORDS))
    model = nn.from_pretrained(folder, "generate")
    # The server moves a system message itself, if it sees no use of one, as in our Gemma's style.
    messages = [{"role": "system", "content": "rules"}] * (style != "gemma") + turns("a", "b", "c")
    with served(model) as post:
        assert_same_chat(post, tokenizer_of(model, "it"), messages)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_it_gives_our_answer_and_stops_where_we_do(name, tmp_path, served):
    kind, config = MODELS[name]
    base = nn.from_pretrained(write_model(tmp_path / "model", kind, **config), "generate")
    model = disturb(nn.lora.add(base, 2, alpha=1))
    answer = greedy(model, PROMPT, 10)
    record(model, stop_ids=[answer[-1]])
    with served(model) as post:
        # llama.cpp takes GELU from a table of float16.
        tolerance = 2e-2 if kind in ("gpt2", "gemma3_text") else 1e-3
        assert error_of_log_probabilities(post, model) < tolerance
        theirs = completion(post, PROMPT, 20, logit_bias=[[n, 200] for n in LETTERS])
    assert theirs["tokens"] == answer[: answer.index(answer[-1]) + 1]
    assert theirs["stop_type"] == "eos"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type", "tolerance"), [("f16", 0.02), ("bf16", 0.1), ("q8_0", 0.2), ("q4_0", 1.5)]
)
def test_it_runs_each_type(type, tolerance, tmp_path, served):
    folder = write_model(tmp_path / "model", "qwen3", head_dim=32, intermediate_size=48)
    model = nn.from_pretrained(folder, "generate")
    with served(model, type) as post:
        assert error_of_log_probabilities(post, model) < tolerance


@pytest.mark.downloads
def test_smollm2(served):
    model = nn.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", "generate")
    tokenizer, messages = tokenizer_of(model, "it"), turns("What is the capital of France?")
    with served(model) as post:
        assert_same_ids(post, tokenizer)
        ids = assert_same_chat(post, tokenizer, messages)
        theirs = completion(post, ids, 40)
    assert "Paris" in theirs["content"] and theirs["stop_type"] == "eos"
    ours = model.predict({"input_ids": np.array([ids + theirs["tokens"][:-1]])})[0].argmax(-1)
    assert ours[len(ids) - 1 :].tolist() == theirs["tokens"] and ours[-1] == tokenizer.end_id()
