"""A pass is given wide accumulators (`widening`), cut into tiles (`pieces`, `locality`, `tiling`),
described to the kernel (`plan`), compiled (`build`) and launched (`launch`). The device code is
`kernel`, with `memory`, `arithmetic`, `atomics` and `ledger`.

The host code runs on symbols, so it should ask of a size only what it needs to know: each answer
narrows the sizes that its launches serve.
"""
