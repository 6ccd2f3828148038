"""Imports PyTorch's ATen graphs, for both ``from_torch`` and the ``torch.compile`` backend.

importing.py walks a graph, and rules/ has a rule for each operator. converting.py has the steps
of ``from_torch``.

- Graphs are taken before decomposition, and only an operator without a rule is decomposed. So
  attention, norms and recurrent layers stay whole.
- A rule gets all of the schema's arguments by position, so none can be silently ignored. Its
  result is checked against PyTorch's shape.
- PyTorch itself evaluates operators on constants, so masks and tables may use any operator or type.
- Rules work in PyTorch's layouts, with weights as inputs, so each is correct by itself.
  _lowering/transposes.py then cancels the transposes, as it does for ONNX.
- Rules are tested on PyTorch's own operator samples: a few in the slow tests, and all by
  ``python -m tests.torch_operators [NAME ...]``. Each must match in outputs and gradients,
  or refuse.
"""
