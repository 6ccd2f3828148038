"""The backend of ``torch.compile``: PyTorch keeps the loop, and we run the module's graphs.

entry.py cuts dynamo's graph into *stretches*, which are runs of nodes that we support. It traces
each to ATen for the importer, and puts one ``autograd.Function`` in its place.

- The cut is made in dynamo's graph, and PyTorch takes any view that leaves a stretch. So what
  stays in PyTorch is the user's own call, with eager mode's gradients, strides and aliasing.
- Parameters, inputs, outputs and gradients are slots that PyTorch lends for each run
  (_compiler/lent_plan.py). One graph thus serves many modules, and nothing is copied.
- A forward pass's arena is a tensor that autograd saves. The backward pass overwrites it, or a
  copy if the graph is retained. So lifetimes, hooks and checkpointing are PyTorch's, while the
  memory plan is the trainer's.
"""
