"""Direct preference optimisation, from Python and from the command line."""

import math
from pathlib import Path

import numpy as np
import pytest

import nnacl_py as nn
from nnacl_py._text.layouts import Continuation, answers_of, prompt_words
from nnacl_py.data._rows.record import Record

from .chat_templates import turns, write_style
from .commands import nnacl, refusal  # noqa: F401
from .pretrained_folders import disturb, write_folder
from .support import import_peer
from .test_language_tuning import QUESTIONS, write_base
from .test_long_runs import stop_at
from .tokenizer_files import write_json_lines

# ruff: noqa: F811

TUNE = "train --model base --data pairs.jsonl --lr 0.01"
ROWS = [{"prompt": question, "chosen": "mauve", "rejected": "teal"} for question in QUESTIONS]


def triples(count, vocabulary):
    rng = np.random.default_rng(0)
    return [
        [rng.integers(3, vocabulary, length) for length in rng.integers(1, 7, 3)]
        for _ in range(count)
    ]


def new_trainer(model, beta=0.1, **settings):
    return nn.Trainer(model, nn.losses.Preference(beta), **settings)


@pytest.mark.parametrize(
    ("vocabulary", "tied", "frozen_head"),
    [(40, False, False), (2100, True, False), (2100, False, False), (2100, False, True)],
)
@pytest.mark.slow
def test_loss_and_gradients_agree_with_torch(vocabulary, tied, frozen_head, tmp_path):
    torch, transformers = import_peer("torch"), import_peer("transformers")
    folder = tmp_path / "base"
    write_folder(folder, "llama", vocab_size=vocabulary, tie_word_embeddings=tied)
    model, rows = nn.from_pretrained(folder, "generate"), triples(45, vocabulary)  # two chunks
    if frozen_head:
        model.get_layer("lm_head").trainable = False
    trainer = new_trainer(model, 0.3, optimizer=nn.optimizers.SGD(0.5))
    x, y = nn.preference_pairs(trainer, rows, progress=False)
    batch = x[np.arange(len(rows))], y[np.arange(len(rows))]
    trainer.step(*batch)
    model.save_pretrained(tmp_path / "moved")
    scores, loss = trainer.evaluate(x, y, 7), trainer.step(*batch)
    model.save_pretrained(tmp_path / "moved again")

    def answers(peer):
        """Gives the log-probabilities, by pair and side."""
        texts = [torch.tensor([*row[0], *answer]) for row in rows for answer in row[1:]]
        ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True)
        each = peer(ids).logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
        sums = [each[n, len(rows[n // 2][0]) - 1 : len(t) - 1].sum() for n, t in enumerate(texts)]
        return torch.stack(sums).reshape(-1, 2)

    base, moved, again = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name).double()
        for name in ("base", "moved", "moved again")
    )
    own = answers(moved)
    rewards = 0.3 * (own - answers(base).detach())
    expected = -torch.nn.functional.logsigmoid(rewards[:, 0] - rewards[:, 1]).mean()
    expected.backward()
    assert abs(expected.item() - math.log(2)) > 0.01
    assert [loss, scores["loss"]] == pytest.approx([expected.item()] * 2, rel=1e-4)
    by_token = own.detach().numpy() / [[len(answer) for answer in row[1:]] for row in rows]
    assert scores["accuracy"] == np.mean(by_token[:, 0] > by_token[:, 1])
    assert scores["reward_accuracy"] == (rewards[:, 0] > rewards[:, 1]).double().mean().item()
    for (name, before), after in zip(moved.named_parameters(), again.parameters()):
        wanted = before.grad.numpy() * (not (frozen_head and "lm_head" in name))
        found = (before - after).detach().numpy() / 0.5
        np.testing.assert_allclose(
            found, wanted, atol=1e-6 + 1e-3 * abs(wanted).max(), err_msg=name
        )


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_the_first_loss_is_log_2_despite_dropout(weights, tmp_path):
    write_folder(tmp_path / "base", "llama", vocab_size=2100, attention_dropout=0.1)
    base = nn.from_pretrained(tmp_path / "base", "generate", weights=weights)
    disturb(model := nn.lora.add(base, 2, dropout=0.1))
    trainer, losses = new_trainer(model), []
    x, y = nn.preference_pairs(trainer, triples(9, 2100), progress=False)
    trainer.fit(x, y, 3, 4, progress=False, step_callback=lambda _, m: losses.append(m["loss"]))
    assert f"{losses[0]:.4f}" == "0.6931" and trainer.evaluate(x, y)["loss"] < 0.69


def test_no_whole_logits_exist(tmp_path):
    write_folder(tmp_path / "base", "llama", vocab_size=8000)
    trainer = new_trainer(nn.from_pretrained(tmp_path / "base", "generate"), memory_limit=16 << 20)
    x, y = nn.preference_pairs(trainer, [([3] * 4, [4] * 8, [5] * 8)] * 100, progress=False)
    pairs = np.arange(100)  # their logits would take 70 MB
    assert trainer.step(x[pairs], y[pairs]) == pytest.approx(math.log(2), abs=1e-5)


def test_a_loaded_trainer_keeps_its_reference(tmp_path):
    write_folder(tmp_path / "base", "llama", vocab_size=40)
    rows, settings = triples(7, 40), {"batch_size": 3, "progress": False}
    whole = new_trainer(nn.from_pretrained(tmp_path / "base", "generate"), accumulate=2)
    x, y = nn.preference_pairs(whole, rows)
    whole.fit(x, y, **settings, checkpoint=tmp_path / "run")
    whole.fit(x, y, **settings)
    resumed = nn.Trainer.load(tmp_path / "run")
    resumed.fit(*nn.preference_pairs(resumed, rows), **settings)
    np.testing.assert_equal(dict(resumed.model.params), dict(whole.model.params))
    with pytest.raises(ValueError, match="no longer their reference"):
        nn.preference_pairs(resumed, rows[1:])
    for row in ([[1], [2]], [[], [1], [2]], [[1], [40], [2]], ["a", "b", "c"]):
        with pytest.raises((TypeError, ValueError), match=r"rows\[0\]"):
            nn.preference_pairs(resumed, [row])
    with pytest.raises(ValueError, match="preference_pairs"):
        resumed.step(x[np.arange(2)], np.zeros((4, 5), int))


YES, NO = turns("Q", "yes"), turns("Q", "no")


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "Q", "chosen": "yes", "rejected": "no"},
        {"question": "Q", "chosen": "yes", "rejected": "no"},
        {"prompt": YES[:1], "chosen": YES[1:], "rejected": NO[1:]},
        {"prompt": "Q", "chosen": YES[1:], "rejected": "no"},
        {"prompt": "Q", "chosen": YES, "rejected": NO, "messages": YES},
        {"chosen": YES, "rejected": NO},
        {"conversations": YES[:1], "chosen": YES[1], "rejected": NO[1]},
    ],
)
def test_published_layouts_say_the_same(fields):
    record = Record(fields=fields, place="row 1")
    chats = [a.as_conversation() if isinstance(a, Continuation) else a for a in answers_of(record)]
    assert chats == [(YES, [1], {}), (NO, [1], {})] and prompt_words(record) == "Q"


@pytest.fixture
def pairs(tmp_path):
    write_json_lines(tmp_path / "pairs.jsonl", ROWS)
    write_base(write_style(tmp_path / "base", "chatml"), context=512)


def test_a_run_prefers_the_chosen_answers_of_held_out_prompts(pairs, nnacl):
    others = [row | {"rejected": "grey"} for row in ROWS]
    write_json_lines(Path("pairs.jsonl"), ROWS + others)
    run = nnacl(f"{TUNE} --output out")
    assert run.out == "test accuracy 1.0000\n" and "reward accuracy 1.0000" in run.err
    assert "before training, the test accuracy is 1" not in run.err
    for rows, tested in ((ROWS + others, 12), ([row | {"chosen": "red"} for row in ROWS], 6)):
        write_json_lines(Path("again.jsonl"), rows)
        scored = nnacl("evaluate --model out --data again.jsonl")
        assert f"testing on {tested} rows" in scored.err
        assert tested == 6 or scored.out == run.out
    assert nnacl("generate --model out --max-new-tokens 4 'Hue 3?'").out[0] in "mauve"


@pytest.mark.parametrize("flags", ["--lora 2", "--checkpoint kept"])
def test_a_run_resumes_exactly(flags, pairs, nnacl, monkeypatch):
    command = f"{TUNE} --task prefer --beta 0.5 --epochs 2 --accumulate 2 {flags}"
    whole = nnacl(f"{command} --output a")
    stop_at(monkeypatch, 7)
    nnacl(f"{command} --output b", status=130)
    resumed = nnacl(f"{command} --output b --resume")
    assert "resuming after step 7" in resumed.err and resumed.out == whole.out
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()


def test_long_answers_are_cut_and_useless_rows_are_counted(pairs, nnacl):
    rows = [
        {"prompt": "a", "chosen": "x y " * 300, "rejected": "no"},
        {"prompt": "b", "chosen": "no", "rejected": "x y " * 300},
        {"prompt": "x y " * 300, "chosen": "yes", "rejected": "no"},
        {"prompt": "c", "chosen": "same", "rejected": "same"},
        {"prompt": "d", "chosen": "yes", "rejected": None},
    ]
    write_json_lines(Path("pairs.jsonl"), rows)
    run = nnacl(f"{TUNE} --test-fraction 0 --epochs 1 --output out")
    assert run.out == "training loss 0.6931\n" and "2 pairs" in run.err
    assert "3 rows lack two answers that differ within 512 tokens" in run.err


@pytest.mark.parametrize(
    ("row", "flags", "words"),
    [
        ({"chosen": "a", "rejected": "b"}, "", "needs a 'prompt'"),
        ({"chosen": YES, "rejected": turns("R", "no")}, "", "in their last message only"),
        ({"prompt": "a", "completion": "b"}, "--task prefer", "it has no 'chosen'"),
        ({"prompt": "a", "completion": "b"}, "--beta 1", "--beta is for preferences"),
        (ROWS[0] | {"images": ["a.png"]}, "", "takes only text"),
        (ROWS[0], "--task generate", "the task 'prefer'"),
        (ROWS[0], "--beta 0", "--beta must"),
    ],
)
def test_bad_rows_and_flags_are_refused(row, flags, words, pairs, nnacl):
    write_json_lines(Path("pairs.jsonl"), [row])
    assert words in refusal(nnacl, f"{TUNE} --test-fraction 0 {flags}")
