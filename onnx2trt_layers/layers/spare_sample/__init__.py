"""Keeps convolutions from giving one pixel of one sample, for `faults.KERNEL_OF_ONE_PIXEL`.

In just the calls where one would, the batch gets a spare sample, which is dropped later. A tensor
that carries it has twice the rows on its first axis, its own ones first.
"""
