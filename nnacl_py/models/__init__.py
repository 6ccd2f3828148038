"""Ready-made networks, written with the public layers. Copy one to change it.

Each takes ``(input_shape, classes, *, seed=0)`` and gives logits: ``unet`` for each pixel, and the
others for each image. ``resnet18``, ``resnet50`` and ``mobilenet_v2`` have torchvision's layer
names, so its weights and timm's ResNets' load into them.
"""

from ._mobilenet import mobilenet_v2
from ._resnet import resnet18, resnet20, resnet50
from ._small import cnn, mlp
from ._unet import unet

__all__ = ["cnn", "mlp", "mobilenet_v2", "resnet18", "resnet20", "resnet50", "unet"]
