# The sixteen kinds of case in `maths`, on shapes that no kernel was tuned to.
# `maths-other-gpu` is these cases at their `gpu` sizes.
name: maths-other
backends: [torch, torch-compile, rust]
devices: [cpu]
threads: [1, max]
dtypes: [f32]
timeout: 300

cases:
  - &scaled
    name: copy_transposed
    op: copy
    params: {s: 1}
    sizes: {gpu: {params: {s: 4}}}
    input: {shape: [3001 * s, 2500], permute: [1, 0]}
  - {<<: *scaled, name: copy_to_channels_first, input: {shape: [24 * s, 112, 112, 24], permute: [0, 3, 1, 2]}}
  - <<: *scaled
    name: copy_axes_reversed
    input: {shape: [5 * s, 4, 5, 6, 5, 4, 5, 3, 5, 6], permute: [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]}
  - <<: *scaled
    name: add_transposed
    op: add
    input:
    lhs: [1531 * s, 5000]
    rhs: {shape: [5000, 1531 * s], permute: [1, 0]}
  - {<<: *scaled, name: cast_transposed_to_f16, input: {shape: [5000 * s, 1776], permute: [1, 0]}, out: {dtype: f16}}
  - {<<: *scaled, name: flip_dim1, op: region, input: , fn: "maths.py:flipped", args: [[3000 * s, 2731], 1]}
  - {<<: *scaled, name: cat_2_and_7, op: region, input: , fn: "maths.py:joined", args: [[900000 * s, 2], [900000 * s, 7]]}
  - {<<: *scaled, name: sum_dim0, op: sum, input: [6000 * s, 2500], dim: 0}
  - {<<: *scaled, name: sum_points_dim1, op: sum, input: [2500000 * s, 5], dim: 1}
  - {<<: *scaled, name: sum_points_dim0, op: sum, input: [2500000 * s, 5], dim: 0}
  - {<<: *scaled, name: amin_dim0, op: amin, input: [1500 * s, 11000], dim: 0}
  - {<<: *scaled, name: sum_channels, op: sum, input: [96 * s, 700, 196], dim: [0, 2]}
  - {<<: *scaled, name: embedding_bag, op: embedding_bag, input: [600000 * s, 96], index: [5000 * s, 27]}
  - &layer
    <<: *scaled
    name: rms_norm
    op: region
    dtypes: [bf16]
    input:
    fn: maths.py:RMSNorm
    init: [2560]
    args: [[6000 * s, 2560]]
  - {<<: *layer, name: swiglu, fn: "maths.py:swiglu", init: , args: [[1400 * s, 11008], [1400 * s, 11008]]}
  - <<: *layer
    name: rope
    fn: maths.py:rope
    init:
    args:
      - {shape: [2 * s, 1900, 40, 96], permute: [0, 2, 1, 3]}
      - &turns {shape: [1, 1, 1900, 96], range: [-1, 1]}
      - *turns
