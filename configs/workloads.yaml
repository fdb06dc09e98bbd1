# Index ops as real models and bug reports use them, then a random family.
name: workloads
threads: [1, max]
dtypes: [f32]
seed: 0  # Another seed gives other random_* cases.

cases:
  # Llama-3-8B's KV cache.
  - name: kv_decode_b{b}
    op: index_copy_
    dtypes: [bf16]
    params: {b: [1, 16]}
    input: [b, 8, 8192, 128]
    dim: 2
    index: [1]
    source: [b, 8, 1, 128]
  - name: kv_prefill_b{b}_s{s}
    op: index_copy_
    dtypes: [bf16]
    params:
      - {b: 1, s: 2048}
      - {b: 8, s: 4096}
    input: [b, 8, 8192, 128]
    dim: 2
    index: {shape: [s], pattern: sequential}
    source: {shape: [b, s, 8, 128], permute: [0, 2, 1, 3]}

  - name: embedding_gpt2
    op: embedding
    input: [50257, 768]
    index: [12, 1024]
  - name: embedding_llama3
    op: embedding
    dtypes: [bf16]
    input: [128256, 4096]
    index: [1, 8192]
  - name: embedding_dlrm
    op: embedding
    input: [1000000, 64]
    index: {shape: [2048, 100], pattern: zipf}

  # One of Mixtral's experts takes a quarter of the tokens, and adds its answer back.
  - &expert
    name: mixtral_dispatch
    op: index_select
    dtypes: [bf16]
    input: [8192, 4096]
    dim: 0
    index: {shape: [2048], pattern: sorted}
  - <<: *expert
    name: mixtral_combine
    op: index_add_
    source: [2048, 4096]

  # GraphSAGE sums the messages of a sampled layer of the Reddit graph.
  - name: reddit_scatter_add
    op: scatter_add_
    input: [135361, 256]
    dim: 0
    index: {shape: [477263, 1], expand: [477263, 256]}
    source: [477263, 256]

  # The parallel work is in the axes before the index.
  - name: last_dim_index_add
    op: index_add_
    input: [10, 128, 50, 50]
    dim: -1
    index: [50]
    source: [10, 128, 50, 50]

  # Updates collide, on one bin above all.
  - name: histogram_scatter_add
    op: scatter_add_
    input: [17]
    dim: 0
    index: {shape: [200000], pattern: zipf}
    source: [200000]

  # Random ranks, dims, row widths, strides and index patterns.
  - name: random_{op}
    op: "{op}"
    params:
      op: [index_select, gather, embedding, index, index_copy_, index_add_, index_put_, scatter_add_]
    dtypes: [bf16, f32, f64]
    random: {count: 4, min_bytes: 100 KB, max_bytes: 500 MB}
