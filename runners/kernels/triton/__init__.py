"""A pass is given wide accumulators (`widening`), has long rows shared out (`splitting`), is cut
into tiles (`pieces`, `locality`, `tiling`, `row_tiling`), described to the kernel (`plan`,
`sweeps`, `parameters`), compiled (`build`) and launched (`launch`). The device code is `kernel`,
with `rows`, `evaluation`, `maths`, `arithmetic`, `memory`, `atomics` and `ledger`.

The host code runs on symbols, so it should ask of a size only what it needs to know: each answer
narrows the sizes that its launches serve.
"""
