"""Our CPU kernels: `mul` and the index ops, with PyTorch's semantics, on any strides."""

import torch

from runners import _native
from runners.dispatch import Kernels

DEVICES = ("cpu",)
KERNELS = Kernels(_native.compile, "cpu")

set_num_threads = _native.set_num_threads
get_num_threads = _native.get_num_threads
set_num_threads(torch.get_num_threads())

mul = KERNELS.mul
index_select = KERNELS.index_select
gather = KERNELS.gather
take = KERNELS.take
embedding = KERNELS.embedding
index = KERNELS.index
index_copy_ = KERNELS.index_copy_
index_copy = KERNELS.index_copy
index_add_ = KERNELS.index_add_
index_add = KERNELS.index_add
index_put_ = KERNELS.index_put_
index_put = KERNELS.index_put
scatter_ = KERNELS.scatter_
scatter = KERNELS.scatter
scatter_add_ = KERNELS.scatter_add_
scatter_add = KERNELS.scatter_add
scatter_reduce_ = KERNELS.scatter_reduce_
scatter_reduce = KERNELS.scatter_reduce
