"""A layer that is thawed beside adapters is the tuned model's own."""

import numpy as np
import pytest

import nnacl_py as nn

from .test_lora import assert_same_arrays, own_model, small_data


@pytest.mark.parametrize("thawed", ["conv2d", "batch_norm", "block", None])
def test_training_leaves_the_base_model_as_it_was(thawed, tmp_path):
    model, (x, y) = own_model(), small_data()
    tuned, before = nn.lora.add(model, targets="up"), model.state_dict()
    trainer = nn.Trainer(tuned, nn.SoftmaxCrossEntropy(), nn.SGD(0.1))
    trainer.fit(x, y, 1, progress=False)
    tuned.predict(x)  # whose plan reads the base model's weights
    part = tuned.get_layer(thawed) if thawed else tuned
    start = {key: array.copy() for key, array in part.params.items()}
    part.trainable = True
    trainer.fit(x, y, 1, progress=False)
    assert_same_arrays(model.state_dict(), before)
    assert not all(np.array_equal(array, part.params[key]) for key, array in start.items())

    expected = tuned.predict(x)
    part.trainable = False
    assert np.allclose(tuned.predict(x), expected, atol=1e-5)
    nn.lora.save(tuned, tmp_path)
    assert np.allclose(nn.lora.load(model, tmp_path).predict(x), expected, atol=1e-5)
