import json

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py import functional as F
from nnacl_py._model.model import network_of

from .pretrained_folders import batch, change_json, change_tensors, disturb, write_folder
from .support import Scale, assert_close, assert_same_arrays, compiled_calls, small_data
from .test_composed_layers import Block

pytestmark = pytest.mark.filterwarnings("error")


def own_model():
    """Has a composed layer that is called twice, a NumPy layer and running statistics."""
    block = Block(6)
    body = [nn.Conv2D(2, 3), nn.BatchNorm(), nn.Flatten(), nn.Dense(6, activation="tanh"), Scale()]
    return nn.Sequential([*body, block, block, nn.Dense(3)], (6, 6, 2))


def test_a_residual_sum_over_an_adapter_needs_no_pass_of_its_own(rng):
    x = nn.Input((40,))
    tuned = disturb(nn.lora.add(nn.Model(x, x + nn.Dense(40)(x)), rank=2, alpha=2, targets="dense"))
    p, x = tuned.params, rng.random((7, 40), np.float32)
    with compiled_calls() as calls:
        found = tuned.predict(x)
    adapted = p["dense.weight"] + p["dense.lora_A.weight"] @ p["dense.lora_B.weight"]
    assert_close(found, x + x @ adapted + p["dense.bias"])
    assert not [call for call in calls if call.arguments.get("kind") == "add"]


def test_values_and_gradients_by_hand(rng):
    model = nn.Sequential([nn.Dense(5, activation="tanh"), nn.Dense(2)], (4,))
    tuned = disturb(nn.lora.add(model, rank=3, alpha=6))
    p, x, dy = {k: np.float64(v) for k, v in tuned.params.items()}, *rng.random((2, 7, 4))
    a, b, dy = p["dense.lora_A.weight"], p["dense.lora_B.weight"], dy[:, :2]
    hidden = np.tanh(x @ p["dense.weight"] + p["dense.bias"] + 2 * x @ a @ b)
    assert_close(nn.Model(tuned.input, tuned.get_tensor("dense")).predict(x), hidden)
    assert_close(tuned.forward(x, training=True), hidden @ p["dense_1.weight"] + p["dense_1.bias"])
    tuned.backward(dy)
    inner = dy @ p["dense_1.weight"].T * (1 - hidden**2)
    expected = {
        "dense.lora_A.weight": 2 * x.T @ inner @ b.T,
        "dense.lora_B.weight": 2 * (x @ a).T @ inner,
    }
    expected |= {"dense_1.weight": hidden.T @ dy, "dense_1.bias": dy.sum(0)}
    assert list(tuned.grads) == list(expected)
    for name in expected:
        assert_close(tuned.grads[name], expected[name], name=name)


def test_training_changes_only_the_adapters_and_a_copy_of_the_head():
    model, (x, y) = own_model(), small_data()
    before, tuned = model.state_dict(), nn.lora.add(model, rank=2)
    assert_close(tuned.predict(x), model.predict(x))
    trainer = nn.Trainer(tuned, optimizer=nn.Adam(0.02))
    losses = trainer.fit(x, y, epochs=10, progress=False)["loss"]
    assert losses[-1] < losses[0] / 2
    assert_same_arrays(model.state_dict(), before)
    assert list(model.grads) == list(model.params)
    adapters = [f"{n}.lora_{ab}.weight" for n in ("dense", "block.up", "block.down") for ab in "AB"]
    assert list(tuned.grads) == [*adapters, "dense_1.weight", "dense_1.bias"]
    assert len(trainer.optimizer.parameter_states) == len(tuned.grads)
    for name, weight in model.params.items():
        assert np.shares_memory(tuned.params[name], weight) == (name not in tuned.grads)
    assert_close(tuned.get_layer("batch_norm").state["running_mean"], np.zeros(2))


def test_merging_gives_the_first_graph_with_weights_of_its_own(tmp_path):
    model, (x, _) = own_model(), small_data()
    model.get_layer("conv2d").trainable = False
    disturb(nn.lora.add(model, dropout=0.5)).save(tmp_path / "tuned")
    tuned = nn.load_model(tmp_path / "tuned", [Scale])
    plain = nn.lora.merge(tuned)
    assert_close(plain.predict(x), tuned.predict(x))
    assert network_of(plain).node_names == network_of(model).node_names
    assert list(plain.grads) == list(model.grads)
    model.load_state_dict(plain.state_dict())
    assert np.array_equal(model.predict(x), plain.predict(x))
    assert not any(np.shares_memory(plain.params[k], tuned.params[k]) for k in plain.params)


def test_files_hold_the_head_and_whatever_was_thawed(tmp_path):
    model, (x, _) = own_model(), small_data()
    tuned = nn.lora.add(model, targets="up")
    for name in ("conv2d", "batch_norm", "block.up"):
        tuned.get_layer(name).trainable = True
    tuned.forward(x, training=True)  # moves the running statistics
    nn.lora.save(disturb(tuned), tmp_path)
    fresh = own_model()
    before, loaded = fresh.state_dict(), nn.lora.load(fresh, tmp_path)
    assert_same_arrays(loaded.state_dict(), tuned.state_dict())
    assert np.array_equal(loaded.predict(x), tuned.predict(x))
    assert_same_arrays(fresh.state_dict(), before)


def test_seeds_and_dropout():
    model, (x, _) = own_model(), small_data()
    first, again, other = (nn.lora.add(model, dropout=0.5, seed=seed) for seed in (0, 0, 1))
    assert_same_arrays(first.state_dict(), again.state_dict())
    assert not np.array_equal(*[m.params["dense.lora_A.weight"] for m in (first, other)])
    assert_close(first.forward(x, training=True), model.predict(x))  # only the adapters' inputs
    assert np.abs(disturb(first).forward(x, training=True) - first.predict(x)).max() > 0.01


def test_a_tied_layer_is_left_alone():
    x, first = nn.Input((4,)), nn.Dense(3, name="first")
    model = nn.Model(x, F.tanh(nn.Dense(3, name="second")(first(x))) @ first.weight("weight").T)
    assert list(nn.lora.add(model).grads) == ["second.lora_A.weight", "second.lora_B.weight"]
    with pytest.raises(ValueError, match=r"'first', but .* end in: second"):
        nn.lora.add(model, targets=["first"])


@pytest.mark.parametrize(
    "kind, task, head",
    [
        ("llama", "generate", []),
        ("bert", "features", []),
        ("bert", "classify", ["classifier"]),
        ("distilbert", "classify", ["pre_classifier", "classifier"]),
    ],
)
def test_what_a_pretrained_model_trains(kind, task, head, tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path, kind), task)
    trained = list(dict.fromkeys(name.rpartition(".")[0] for name in nn.lora.add(model).grads))
    assert [name for name in trained if ".lora_" not in name] == head
    adapted = [name.removesuffix(".lora_A") for name in trained if name.endswith("_A")]
    dense = [
        name for name, layer in network_of(model).layers.items() if isinstance(layer, nn.Dense)
    ]
    assert adapted == [name for name in dense if name not in (*head, "lm_head")]


def test_a_pooler_that_the_checkpoint_lacked_goes_with_the_adapters(tmp_path):
    nn.from_pretrained(write_folder(tmp_path, "bert"), "features").save_pretrained(tmp_path)
    change_tensors(
        tmp_path / "model.safetensors", lambda t: {k: t[k] for k in t if "pool" not in k}
    )
    first, other = (nn.from_pretrained(tmp_path, "classify", classes=2, seed=s) for s in (0, 1))
    nn.lora.save(tuned := disturb(nn.lora.add(first, targets=["query"])), tmp_path / "adapters")
    assert_close(
        nn.lora.load(other, tmp_path / "adapters").predict(x := batch("bert")), tuned.predict(x)
    )
    config = json.loads((tmp_path / "adapters/adapter_config.json").read_text())
    assert (config["target_modules"], config["base_model_name_or_path"]) == (
        ["query"],
        f"./{tmp_path.name}",
    )
    with pytest.raises(ValueError, match=r"classifier\.weight has shape \(2, 16\).* \(5, 16\)"):
        nn.lora.load(nn.from_pretrained(tmp_path, "classify", classes=5), tmp_path / "adapters")
    with pytest.raises(ValueError, match="no dense layer or weight for classifier"):
        nn.lora.load(nn.from_pretrained(tmp_path, "features"), tmp_path / "adapters")


@pytest.mark.parametrize(
    "name, value",
    [
        ("use_dora", True),
        ("bias", "all"),
        ("peft_type", "IA3"),
        ("init_lora_weights", "pissa"),
        ("alpha_pattern", {"up": 3}),
        ("a_setting_of_tomorrow", 1),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(name, value, tmp_path):
    nn.lora.save(nn.lora.add(model := own_model()), tmp_path)
    change_json(tmp_path / "adapter_config.json", **{name: value})
    with pytest.raises(ValueError, match=f"adapter_config.json: the setting {name} = "):
        nn.lora.load(model, tmp_path)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda model: nn.lora.add(model, rank=0), "rank must be at least 1"),
        (lambda model: nn.lora.add(model, rank=10**9), "rank must be at most"),
        (lambda model: nn.lora.add(model, alpha=float("nan")), "alpha"),
        (lambda model: nn.lora.add(model, dropout=2), "dropout"),
        (lambda model: nn.lora.add(model, targets=[]), "targets must be"),
        (lambda model: nn.lora.add(model, targets=3), "targets must be"),
        (lambda model: nn.lora.add(model, targets=["up", "own"]), "'own', but .* up, down"),
        (lambda model: nn.lora.add(model.layers[0]), "model must be a Model"),
        (lambda model: nn.lora.add(nn.lora.add(model)), "has adapters already"),
        (lambda model: nn.lora.add(nn.Sequential([nn.Dense(2)], (3,))), "but its head"),
        (lambda model: nn.lora.merge(model), "has no adapters"),
        (lambda model: nn.lora.save(model, "folder"), "has no adapters"),
        (lambda model: nn.lora.add(model).get_layer("block")(nn.Input((6,))), "call its model"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(own_model())


@pytest.mark.parametrize(
    "changes, message",
    [
        (
            {"target_modules": ["q_proj"]},
            r"adapters for model\.layers\.0\.self_attn\.v_proj, .* out",
        ),
        ({"target_modules": ".*q_proj"}, "which the config leaves out"),
        ({"exclude_modules": ["v_proj"]}, "which the config leaves out"),
        ({"layers_to_transform": 0}, r"adapters for model\.layers\.1\."),
        ({"target_modules": ".*_proj"}, r"chooses .*k_proj.* no adapters for them"),
        ({"modules_to_save": ["norm"]}, r"lacks model\.norm\.weight"),
        ({"target_modules": "("}, "target_modules is no regular expression"),
        ({"task_type": "QUESTION_ANS"}, "task_type"),
    ],
)
def test_a_config_and_tensors_that_disagree(changes, message, tmp_path):
    model = nn.from_pretrained(write_folder(tmp_path / "base", "llama"), "generate")
    nn.lora.save(nn.lora.add(model, targets=["q_proj", "v_proj"]), tmp_path)
    change_json(tmp_path / "adapter_config.json", **changes)
    with pytest.raises(ValueError, match=message):
        nn.lora.load(model, tmp_path)


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_an_embedding_that_is_saved_alone_leaves_the_tied_head_as_it_was(weights, tmp_path):
    base, x = write_folder(tmp_path / "base", "qwen2"), batch("qwen2")
    tuned = nn.lora.add(nn.from_pretrained(base, "generate"))
    tuned.get_layer("model.embed_tokens").trainable = True
    nn.lora.save(disturb(tuned), tmp_path)
    change_json(
        tmp_path / "adapter_config.json",
        modules_to_save=["embed_tokens"],
        ensure_weight_tying=False,
    )
    change_tensors(
        tmp_path / "adapter_model.safetensors", lambda t: {k: t[k] for k in t if "lm_" not in k}
    )
    loaded = nn.lora.load(model := nn.from_pretrained(base, "generate", weights=weights), tmp_path)
    table = "model.embed_tokens.weight"
    assert np.array_equal(loaded.params[table], tuned.params[table])
    assert np.array_equal(loaded.params["lm_head.weight"], model.params[table].T)
    assert_close(nn.lora.merge(loaded).predict(x), loaded.predict(x), 1e-4)
