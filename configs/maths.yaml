# Copies, elementwise maths, reductions and fused layers. The regions' functions are in maths.py.
# `maths-gpu` is these cases at their `gpu` sizes.
name: maths
backends: [torch, torch-compile, rust]
devices: [cpu]
threads: [1, max]
dtypes: [f32]
timeout: 300  # torch.compile builds each case before its first call.

cases:
  - &matrix
    name: copy_transposed
    op: copy
    params: {m: 2048, n: 4096}
    sizes: {gpu: {params: {m: 4096, n: 8192}}}
    input: {shape: [m, n], permute: [1, 0]}
  - name: copy_to_channels_first
    op: copy
    params: {h: 1366, w: 1600}
    sizes: {gpu: {params: {h: 2732, w: 3200}}}
    input: {shape: [h, w, 3], permute: [2, 0, 1]}
  - name: copy_axes_reversed
    op: copy
    params: {first: 3}
    sizes: {gpu: {params: {first: 12}}}
    label: rank=14;extent=3;first={first}
    input:
      shape: [first, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3]
      permute: [13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]
  - <<: *matrix
    name: add_transposed
    op: add
    input:
    lhs: [m, n]
    rhs: {shape: [n, m], permute: [1, 0]}
  - <<: *matrix
    name: cast_transposed_to_bf16
    out: {dtype: bf16}
  - <<: *matrix
    name: flip_dim1
    op: region
    input:
    fn: maths.py:flipped
    args: [[m, n], 1]
  - name: cat_3_and_5
    op: region
    fn: maths.py:joined
    params: {n: 2**20}
    sizes: {gpu: {params: {n: 2**22}}}
    args: [[n, 3], [n, 5]]

  - &square
    name: sum_square_dim0
    op: sum
    params: {n: 4096}
    sizes: {gpu: {params: {n: 8192}}}
    input: [n, n]
    dim: 0
  - &points
    name: sum_points_dim1
    op: sum
    params: {n: 2**22}
    sizes: {gpu: {params: {n: 2**24}}}
    input: [n, 3]
    dim: 1
  - {<<: *points, name: sum_points_dim0, dim: 0}
  - {<<: *square, name: amax_square_dim0, op: amax}
  - name: sum_channels
    op: sum
    params: {batch: 256}
    sizes: {gpu: {params: {batch: 1024}}}
    input: [batch, 1024, 49]
    dim: [0, 2]
  - name: embedding_bag
    op: embedding_bag
    params: {rows: 1000000, bags: 4096}
    sizes: {gpu: {params: {rows: 4000000, bags: 16384}}}
    input: [rows, 64]
    index: [bags, 40]

  - &layer
    name: rms_norm
    op: region
    dtypes: [bf16]
    fn: maths.py:RMSNorm
    params: {tokens: 4096}
    sizes: {gpu: {params: {tokens: 16384}}}
    init: [4096]
    args: [[tokens, 4096]]
  - <<: *layer
    name: swiglu
    fn: maths.py:swiglu
    init:
    args: [[tokens/2, 8192], [tokens/2, 8192]]
  - <<: *layer
    name: rope
    fn: maths.py:rope
    init:
    args:
      - {shape: [1, tokens, 32, 128], permute: [0, 2, 1, 3]}
      - &turns {shape: [1, 1, tokens, 128], range: [-1, 1]}
      - *turns

  # reported_*: from public bug reports.
  # strided-rs issue 257: an axis that is read backwards.
  - name: reported_reversed_3x4
    op: copy
    dtypes: [f64]
    input: {shape: [3, 4], strides: [-1, 12], offset: 2}
    sizes: {gpu: skip}
  - name: reported_reversed_256x96
    op: copy
    dtypes: [f64]
    input: {shape: [256, 96], strides: [-1, 256]}
    sizes: {gpu: skip}
  # strided-rs issue 269: a column-major matrix, summed along its rows and added to a row-major one.
  - name: reported_column_major_sum
    op: sum
    dtypes: [f64]
    input: {shape: [8192, 4096], order: F}
    dim: 1
  - name: reported_column_major_add
    op: add
    dtypes: [f64]
    order: F
    lhs: {shape: [8192, 4096], order: C}
    rhs: [8192, 4096]
  # PyTorch issue 31271: bytes to floats.
  - name: reported_u8_to_f32
    op: copy
    dtypes: [u8]
    input: [100 * 2**20]
    out: {dtype: f32}
  # PyTorch issue 98820: about 655, although f16 cannot hold the number.
  - name: reported_f16_times_65536
    op: mul
    dtypes: [f16]
    lhs: {shape: [2**20], range: [0.005, 0.015]}
    rhs: 65536.0
  # PyTorch issues 43723 and 89199: a table with gaps between its rows, and a mean of wide rows.
  - name: reported_bag_strided_table
    op: embedding_bag
    input: {shape: [3, 3], strides: [4, 1]}
    index: [6]
    offsets: [2]
  - name: reported_bag_mean
    op: embedding_bag
    mode: mean
    input: [100000, 512]
    index: [3584, 20]
  # Triton issue 6376 and PyTorch issue 196203: maxima that meet in one slot. The check on special
  # values brings -0.0 and NaN to it.
  - name: reported_scatter_amax
    op: scatter_reduce_
    reduce: amax
    dim: 0
    input: [4096]
    index: [8192]
    source: [8192]
