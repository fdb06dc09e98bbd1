# Our Triton kernels against PyTorch, eager and compiled, at sizes that fill a data-centre GPU.
name: gpu
backends: [torch, torch-compile, triton]
devices: [cuda]
dtypes: [bf16]
timeout: 300  # torch.compile builds each case before its first call.

cases:
  # core_*: the plain layouts, and rows of a wide and of a narrow table.
  - &mul
    name: core_elementwise_{n}
    op: mul
    dtypes: [f64, bf16]
    params: {n: 2048}
    lhs: [n, n]
    rhs: [n, n]
  - <<: *mul
    name: core_outer_{n}
    params: {n: [4096, 16384]}
    lhs: [n, 1]
    rhs: [1, n]
  - <<: *mul
    name: core_transposed_{n}
    params: {n: 8192}
    rhs: {shape: [n, n], permute: [1, 0]}
  - <<: *mul
    name: core_rank16_extent{e}
    dtypes: [f64]
    label: rank=16;extent={e}
    params: {e: 3}
    lhs: [e, e, e, e, e, e, e, e, e, e, e, e, e, e, e, e]
    rhs:
      shape: [e, e, e, e, e, e, e, e, e, e, e, e, e, e, e, e]
      permute: [7, 4, 10, 5, 12, 2, 9, 13, 1, 3, 6, 15, 14, 11, 8, 0]
  - &rows
    name: core_{rows}x{width}_index_select
    op: index_select
    dtypes: [f32, bf16]
    params:
      - {rows: 128256, width: 4096, n: 16384}
      - {rows: 4000000, width: 64, n: 1048576}
    input: [rows, width]
    dim: 0
    index: {shape: [n], pattern: unique}
  - <<: *rows
    name: core_{rows}x{width}_index_copy_
    op: index_copy_
    source: [n, width]
  - <<: *rows
    name: core_{rows}x{width}_index_add_
    op: index_add_
    source: [n, width]

  # Llama-3-8B's KV cache.
  - name: kv_decode
    op: index_copy_
    input: [16, 8, 8192, 128]
    dim: 2
    index: [1]
    source: [16, 8, 1, 128]
  - name: kv_prefill
    op: index_copy_
    input: [8, 8, 8192, 128]
    dim: 2
    index: {shape: [4096], pattern: sequential}
    source: {shape: [8, 4096, 8, 128], permute: [0, 2, 1, 3]}

  - name: embedding_gpt2
    op: embedding
    dtypes: [f32]
    input: [50257, 768]
    index: [12, 1024]
  - name: embedding_llama3
    op: embedding
    input: [128256, 4096]
    index: [1, 8192]
  - name: embedding_dlrm
    op: embedding
    dtypes: [f32]
    input: [1000000, 64]
    index: {shape: [2048, 100], pattern: zipf}

  # One of Mixtral's experts takes a quarter of the tokens, scales its answers and adds them back.
  - &expert
    name: mixtral_dispatch
    op: index_select
    input: [16384, 4096]
    dim: 0
    index: {shape: [4096], pattern: sorted}
  - name: mixtral_scale
    op: mul
    lhs: [4096, 4096]
    rhs: [4096, 1]
  - <<: *expert
    name: mixtral_combine
    op: index_add_
    source: [4096, 4096]

  - name: reddit_scatter_add
    op: scatter_add_
    dtypes: [f32]
    input: [135361, 256]
    dim: 0
    index: {shape: [477263, 1], expand: [477263, 256]}
    source: [477263, 256]
  - name: last_dim_index_add
    op: index_add_
    dtypes: [f32]
    input: [10, 128, 50, 50]
    dim: -1
    index: [50]
    source: [10, 128, 50, 50]
  - name: histogram_scatter_add
    op: scatter_add_
    dtypes: [f32]
    input: [17]
    dim: 0
    index: {shape: [200000], pattern: zipf}
    source: [200000]

  - name: rope_complex
    op: mul
    dtypes: [c64]
    lhs: [2, 2048, 32, 64]
    rhs: [1, 2048, 1, 64]
  - name: rope_real
    op: mul
    lhs: {shape: [4, 2048, 32, 128], permute: [0, 2, 1, 3]}
    rhs: [4, 1, 2048, 128]
  - name: rmsnorm_scale
    op: mul
    lhs: [4, 2048, 4096]
    rhs: [4, 2048, 1]
  - name: rmsnorm_weight
    op: mul
    lhs: [4, 2048, 4096]
    rhs: [4096]
  - name: squeeze_excite
    op: mul
    lhs: {shape: [64, 64, 64, 256], permute: [0, 3, 1, 2]}
    rhs: [64, 256, 1, 1]
    out: {permute: [0, 3, 1, 2]}
  - name: inner_extent_2
    op: mul
    dtypes: [f32]
    lhs: [1, 32, 32, 2]
    rhs: [1024, 1, 1, 2]
  - name: transposed_width{n}
    op: mul
    dtypes: [f32]
    params: {n: [4096, 4097]}
    lhs: [n, n]
    rhs: {shape: [n, n], permute: [1, 0]}
