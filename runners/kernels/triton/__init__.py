"""A pass is cut into tiles (`pieces`, `locality`, `tiling`), described to the kernel (`plan`),
compiled (`build`) and launched (`launch`). The device code is `kernel`, with `memory`,
`arithmetic` and `atomics`.
"""
