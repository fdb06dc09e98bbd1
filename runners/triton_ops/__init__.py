"""Our Triton kernels: `mul` and the index ops, for any rank, strides and dtype.

A pass is cut into tiles (`pieces`, `locality`, `tiling`), described to the kernel (`plan`),
compiled (`build`) and launched (`launch`). The device code is `kernel`, with `memory`,
`arithmetic` and `atomics`.
"""

from runners.dispatch import Kernels
from runners.triton_ops.launch import compile_program
from runners.triton_ops.plan import INTERPRETED

DEVICES = ("cuda",)
KERNELS = Kernels(compile_program, "cpu" if INTERPRETED else "cuda")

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
