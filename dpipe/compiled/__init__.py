"""The guide, the search and the vote as Numba kernels. NumPy does the same until they are loaded.

`records`, `shards` and `loading` are light. The modules of `kernels` import Numba, and only `loading` imports
them. Property tests hold each kernel to the answers of the NumPy code that its docstring names.
"""
