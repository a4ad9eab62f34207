"""Scores tensors on their CUDA device. Importing a module of this package imports torch.

The `triton_` modules hold the kernels. The others launch those once a trial has shown them right on that
device, and do the same work in plain torch where it has not.
"""
