# With no GPU, run `orchestrate check suite.yaml`.
backends:
  - torch
  - {name: mine, use: kernels.py}
devices: [cuda]
dtypes: [f32]
