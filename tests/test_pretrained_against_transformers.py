"""Each family, its folders and its adapters, beside transformers and PEFT in float64."""

import numpy as np
import pytest
import safetensors.numpy

import nnacl_py as nn
from nnacl_py._pretrained.families import FAMILIES

from .pretrained_folders import CONFIGS, LLAMA_3_ROTARY, batch, disturb
from .support import assert_close, import_peer

pytestmark = pytest.mark.slow

CASES = [(kind, task) for kind, family in FAMILIES.items() for task in family.tasks]
CASES = [case for case in CASES if case[1] != "embed"]  # whose peer is sentence-transformers
WINDOW = {"use_sliding_window": True, "sliding_window": 3}
VARIATIONS = [
    ("bert", "classify", {"hidden_act": "gelu_new", "pad_token_id": 5}),
    ("distilbert", "features", {"sinusoidal_pos_embds": True, "activation": "relu"}),
    ("gpt2", "generate", {"tie_word_embeddings": False, "n_inner": 24}),
    ("gpt2", "features", {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}),
    ("llama", "generate", {"attention_bias": True, "mlp_bias": True, "head_dim": 6}),
    ("llama", "generate", {"tie_word_embeddings": True, "hidden_act": "gelu_pytorch_tanh"}),
    ("llama", "generate", {"head_dim": 16, "rope_parameters": LLAMA_3_ROTARY}),
    ("qwen3", "generate", {"attention_bias": True, "max_window_layers": 1} | WINDOW),
    ("smollm3", "generate", {"attention_bias": True, "mlp_bias": True} | WINDOW),
    ("gemma3_text", "generate", {"attention_bias": True, "final_logit_softcapping": 2.0}),
    ("modernbert", "classify", {"classifier_pooling": "mean", "classifier_bias": True}),
    ("modernbert", "classify", {"norm_bias": True, "attention_bias": True, "mlp_bias": True}),
    ("vit", "classify", {"qkv_bias": False, "patch_size": [3, 6]}),
    ("dinov2", "features", {"image_size": 12}),  # positions as they are
    ("dinov2", "features", {"image_size": 8}),  # and enlarged
]


@pytest.fixture(scope="module")
def torch():
    return import_peer("torch")


def peer_class(kind, task):
    return getattr(import_peer("transformers"), FAMILIES[kind].architecture(task))


def randomize(torch, parameters):
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in parameters:
            parameter.normal_("norm" in name.lower() or ".ln_" in name, 0.3)


def written_peer(torch, folder, kind, task, **changes):
    transformers = import_peer("transformers")
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind] | changes, num_labels=3)
    peer = peer_class(kind, task)(config)
    randomize(torch, peer.named_parameters())
    peer.save_pretrained(folder)
    return peer.double().eval()


def peer_output(torch, peer, x):
    """Zero at padding, as ours is."""
    if not isinstance(x, dict):
        return peer(pixel_values=torch.tensor(x).double().permute(0, 3, 1, 2))[0]
    y = peer(**{key: torch.tensor(value) for key, value in x.items()})[0]
    return y * torch.tensor(x["attention_mask"])[:, :, None] if y.ndim == 3 else y


def assert_same_output(torch, model, peer, x, tolerance=2e-5):
    with torch.no_grad():
        assert_close(model.predict(x), peer_output(torch, peer, x).numpy(), tolerance)


def reopened(folder, kind, task):
    peer, report = peer_class(kind, task).from_pretrained(folder, output_loading_info=True)
    assert {key: value for key, value in report.items() if value} == {}
    return peer.double().eval()


@pytest.mark.parametrize("kind, task, changes", [(*case, {}) for case in CASES] + VARIATIONS)
def test_outputs_and_all_gradients(kind, task, changes, torch, tmp_path, rng):
    peer = written_peer(torch, tmp_path / "given", kind, task, **changes)
    model, x = nn.from_pretrained(tmp_path / "given", task, dropout=0), batch(kind)
    expected = peer_output(torch, peer, x)
    assert_close(model.forward(x, training=True), expected.detach().numpy(), 2e-5)
    dy = rng.standard_normal(expected.shape)
    model.backward(dy)
    expected.backward(torch.tensor(dy))

    # Each side saves its gradients as its weights, so transformers settles names and layouts.
    for name, weight in model.params.items():
        weight[...] = model.grads[name]
    for parameter in peer.parameters():
        parameter.data = parameter.data if parameter.grad is None else parameter.grad
    model.save_pretrained(tmp_path / "ours")
    peer.save_pretrained(tmp_path / "theirs")
    ours, theirs = (
        safetensors.numpy.load_file(tmp_path / side / "model.safetensors")
        for side in ("ours", "theirs")
    )
    assert ours.keys() == theirs.keys()
    floor = (
        max(np.abs(gradient).max() for gradient in theirs.values()) / 100
    )  # for those that are 0
    for name in theirs:
        assert_close(ours[name], theirs[name], 1e-4, floor, name)


@pytest.mark.parametrize("kind, task", CASES)
def test_transformers_opens_what_was_trained(kind, task, torch, tmp_path, rng):
    """A classifier starts from a checkpoint without a head."""
    written_peer(torch, tmp_path / "given", kind, "features" if task == "classify" else task)
    classes = ["a", "b", "ü", "d"] if task == "classify" else None
    model, x = nn.from_pretrained(tmp_path / "given", task, classes=classes), batch(kind)
    nn.Trainer(model, nn.MeanSquaredError()).step(x, rng.random(model.predict(x).shape))
    model.save_pretrained(tmp_path / "trained")
    peer = reopened(tmp_path / "trained", kind, task)
    assert_same_output(torch, model, peer, x)
    assert classes is None or list(peer.config.id2label.values()) == classes


@pytest.mark.parametrize("kind", ["roberta", "gpt2", "llama"])
def test_padding_on_the_left(kind, torch, tmp_path):
    task = "features" if kind == "roberta" else "classify"
    peer = written_peer(torch, tmp_path, kind, task)
    x = {key: value[:, ::-1].copy() for key, value in batch(kind).items()}
    assert_same_output(torch, nn.from_pretrained(tmp_path, task), peer, x)


def test_mpnet_tells_far_distances_apart(torch, tmp_path):
    peer = written_peer(torch, tmp_path, "mpnet", "features", max_position_embeddings=150)
    x = batch("mpnet", rows=2, length=140)
    assert_same_output(torch, nn.from_pretrained(tmp_path, "features"), peer, x)


def test_dinov2_takes_pictures_of_any_size(torch, tmp_path, rng):
    peer = written_peer(torch, tmp_path, "dinov2", "classify")
    model = nn.from_pretrained(tmp_path, "classify")
    for size in [(20, 20), (8, 30), (41, 5)]:
        assert_same_output(torch, model, peer, rng.standard_normal((2, *size, 3)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_shards_of_half_precision(dtype, torch, tmp_path):
    peer = written_peer(torch, tmp_path / "whole", "llama", "generate").to(getattr(torch, dtype))
    peer.save_pretrained(tmp_path / "shards", max_shard_size="3KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 2
    model, x = nn.from_pretrained(tmp_path / "shards", "generate"), batch("llama")
    assert_same_output(torch, model, reopened(tmp_path / "shards", "llama", "generate"), x)
    model.save_pretrained(tmp_path / "again")
    again = peer_class("llama", "generate").from_pretrained(tmp_path / "again")
    assert again.dtype == getattr(torch, dtype)
    assert all(map(torch.equal, again.parameters(), peer.parameters()))

    # What was learnt is kept, although it is less than a half's last bit.
    model.params["model.norm.weight"][0] *= 1 + 1e-5
    model.save_pretrained(tmp_path / "again")
    again = peer_class("llama", "generate").from_pretrained(tmp_path / "again")
    assert again.model.norm.weight.tolist() == model.params["model.norm.weight"].tolist()


def test_greedy_generation(torch, tmp_path):
    peer = written_peer(torch, tmp_path, "llama", "generate", eos_token_id=None, pad_token_id=None)
    expected = peer.generate(torch.tensor([[5, 9, 4]]), max_new_tokens=10, do_sample=False)
    found = nn.generate(nn.from_pretrained(tmp_path, "generate"), [5, 9, 4], 10)
    assert found.tolist() == expected[0].tolist()


@pytest.mark.parametrize(
    "kind, task, targets",
    [
        *[(*case, None) for case in CASES],
        ("bert", "classify", ["query", "1.output.dense"]),
        ("bert", "classify", ["value", "classifier"]),
        ("gpt2", "generate", ["c_attn"]),
        ("llama", "generate", ["q_proj", "lm_head"]),
        ("vit", "classify", ["query", "v_proj"]),
    ],
)
def test_peft_reads_our_adapters(kind, task, targets, torch, tmp_path):
    peer = written_peer(torch, tmp_path / "base", kind, task)
    tuned = nn.lora.add(nn.from_pretrained(tmp_path / "base", task), 3, 5, targets, dropout=0.1)
    nn.lora.save(disturb(tuned), tmp_path / "adapters")
    peer = import_peer("peft").PeftModel.from_pretrained(peer, tmp_path / "adapters")
    assert_same_output(torch, tuned, peer.double().eval(), batch(kind))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    "kind, task, options",
    [
        *[(*case, {"target_modules": "all-linear"}) for case in CASES if case[1] != "features"],
        ("distilbert", "features", {"target_modules": ["q_lin"], "use_rslora": True}),
        (
            "llama",
            "generate",
            {"target_modules": r".*1\.mlp\..*_proj", "modules_to_save": ["model.norm"]},
        ),
        ("llama", "generate", {"target_modules": ["v_proj", "lm_head"]}),
    ],
)
def test_we_read_pefts_adapters_and_get_its_gradients(kind, task, options, torch, tmp_path, rng):
    peft, x = import_peer("peft"), batch(kind)
    if task == "classify":
        is_text = not FAMILIES[kind].takes_images
        options = options | (
            {"task_type": "SEQ_CLS"} if is_text else {"modules_to_save": ["classifier"]}
        )
    if kind == "modernbert":  # we train all of a head
        options |= {"modules_to_save": ["head.norm"]}
    peer = written_peer(torch, tmp_path / "base", kind, task).float()
    peer = peft.get_peft_model(peer, peft.LoraConfig(r=3, lora_alpha=5, **options))
    randomize(torch, [(name, p) for name, p in peer.named_parameters() if p.requires_grad])
    peer.save_pretrained(tmp_path / "adapters")
    model = nn.from_pretrained(tmp_path / "base", task, dropout=0)
    tuned = nn.lora.load(model, tmp_path / "adapters")
    expected = peer_output(torch, peer.double().eval(), x)
    assert_close(tuned.forward(x, training=True), expected.detach().numpy(), 1e-4)
    tuned.backward(dy := rng.standard_normal(expected.shape))
    expected.backward(torch.tensor(dy))
    theirs = [p.grad.norm().item() for p in peer.parameters() if p.requires_grad]
    ours = [np.linalg.norm(gradient) for gradient in tuned.grads.values()]
    assert_close(sorted(ours), sorted(theirs), 1e-4)


@pytest.mark.downloads
@pytest.mark.parametrize(
    "name, kind, task",
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "bert", "features"),
        ("distilbert/distilgpt2", "gpt2", "generate"),
    ],
)
def test_published_checkpoints(name, kind, task, torch, tmp_path):
    model = nn.from_pretrained(name, task)
    model.save_pretrained(tmp_path)
    tokenizer = import_peer("transformers").AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = ["A small cat sat on the warm windowsill all afternoon.", "Rain, again."]
    x = dict(tokenizer(texts, padding=True, return_tensors="np"))
    with torch.no_grad():
        expected = peer_output(torch, peer_class(kind, task).from_pretrained(name).double(), x)
    np.testing.assert_allclose(model.predict(x), expected.numpy(), rtol=0, atol=1e-3)
