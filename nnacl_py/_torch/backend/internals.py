"""The members of PyTorch that a back end needs, and that have no public name."""

# ruff: noqa: SLF001

import torch

SET_GRAD_ENABLED = torch._C._set_grad_enabled
CHECKS = (torch._check, torch._assert, torch._C._log_api_usage_once)
HigherOrderOperator = torch._ops.HigherOrderOperator
TracingContext = torch._guards.TracingContext
EXTENSION_PATH = torch._C.__file__
is_under_transform = torch._C._are_functorch_transforms_active
retains_graph = torch._C._autograd._get_current_graph_task_keep_graph
