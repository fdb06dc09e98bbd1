# The reference suite: every index op and each family of the others, at sizes that mostly outgrow
# the cache. `quick` and `smoke` are these cases at their `sizes`.
name: full
threads: [1, max]
dtypes: [f32]

cases:
  # bin_*: the mul suite of strided-rs, under its names so that results line up.
  - &mul
    name: bin_elementwise_mul_{n}x{n}
    op: mul
    dtypes: [f64, c64, c128]
    label: "{n}x{n}"
    params: {n: 2048}
    sizes: {quick: {params: {n: 1024}}, smoke: {params: {n: 64}}}
    lhs: [n, n]
    rhs: [n, n]
  - <<: *mul
    name: bin_outer_product_{n}
    params: {n: 4096}
    sizes: {quick: {params: {n: 2048}}, smoke: {params: {n: 64}}}
    lhs: [n, 1]
    rhs: [1, n]
  - &batched
    <<: *mul
    name: bin_batched_outer_product_compact_j{j}_k{k}_o{o}_t{t}
    label: j={j};k={k};o={o};t={t}
    params: {j: 16, k: 16, o: 64, t: 64}
    sizes: {smoke: {params: {j: 4, k: 4, o: 8, t: 8}}}
    lhs: [t, 1, k, j]
    rhs: [t, o, 1, 1]
  - <<: *batched
    name: bin_batched_outer_product_noncompact_j{j}_k{k}_o{o}_t{t}
    params:
      - {j: 16, k: 16, o: 64, t: 64}
      - {j: 8, k: 32, o: 64, t: 64}
      - {j: 32, k: 8, o: 64, t: 64}
    sizes:
      smoke: {params: [{j: 4, k: 4, o: 8, t: 8}, {j: 2, k: 8, o: 8, t: 8}, {j: 8, k: 2, o: 8, t: 8}]}
    lhs: &noncompact {shape: [t, 1, j, k], permute: [0, 1, 3, 2]}
  - <<: *batched
    name: bin_batched_outer_product_noncompact_torchlike_output_j{j}_k{k}_o{o}_t{t}
    lhs: *noncompact
    out: {strides: [o*k*j, k*j, 1, k]}
  - <<: *batched
    name: bin_batched_outer_product_noncompact_lhs_scalar_j{j}_k{k}_o{o}_t{t}
    lhs: [t, o, 1, 1]
    rhs: *noncompact
  - <<: *batched
    name: bin_batched_outer_product_noncompact_single_outer_group_j{j}_k{k}_o{o}_t{t}
    params: {j: 1024, k: 1024, o: 1, t: 1}
    sizes:
      quick: {params: {j: 256, k: 256, o: 1, t: 1}}
      smoke: {params: {j: 32, k: 32, o: 1, t: 1}}
    lhs: *noncompact
  - <<: *mul
    name: bin_permuted_elementwise_mul_rank{rank}_extent{e}
    label: rank={rank};extent={e}
    params: {rank: 16, e: 3}
    lhs: [e, e, e, e, e, e, e, e, e, e, e, e, e, e, e, e]
    rhs:
      shape: [e, e, e, e, e, e, e, e, e, e, e, e, e, e, e, e]
      permute: [7, 4, 10, 5, 12, 2, 9, 13, 1, 3, 6, 15, 14, 11, 8, 0]
    sizes:
      quick:
        params: {rank: 12, e: 3}
        lhs: &rank12 [e, e, e, e, e, e, e, e, e, e, e, e]
        rhs: {shape: *rank12, permute: [11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]}
      smoke:
        params: {rank: 6, e: 3}
        lhs: &rank6 [e, e, e, e, e, e]
        rhs: {shape: *rank6, permute: [5, 4, 3, 2, 1, 0]}

  # table_*: distinct rows of a table, from wide to narrow, then columns.
  - &rows
    name: table_{rows}x{width}_index_select
    op: index_select
    params:
      - {rows: 50257, width: 768, n: 16384}
      - {rows: 2000000, width: 64, n: 262144}
      - {rows: 2000000, width: 16, n: 262144}
    sizes:
      quick:
        params:
          - {rows: 8192, width: 768, n: 2048}
          - {rows: 250000, width: 64, n: 32768}
          - {rows: 250000, width: 16, n: 32768}
      smoke:
        params:
          - {rows: 128, width: 768, n: 32}
          - {rows: 1000, width: 64, n: 128}
          - {rows: 1000, width: 16, n: 128}
    input: [rows, width]
    dim: 0
    index: {shape: [n], pattern: unique}
  - <<: *rows
    name: table_{rows}x{width}_index_copy_
    op: index_copy_
    source: [n, width]
  - <<: *rows
    name: table_{rows}x{width}_index_add_
    op: index_add_
    source: [n, width]
  - &columns
    name: table_{n}x{n}_dim1_index_select
    op: index_select
    params: {n: 4096}
    sizes: {quick: {params: {n: 1024}}, smoke: {params: {n: 64}}}
    input: [n, n]
    dim: 1
    index: {shape: [n/2], pattern: unique}
  - <<: *columns
    name: table_{n}x{n}_dim1_index_copy_
    op: index_copy_
    source: [n, n/2]
  - <<: *columns
    name: table_{n}x{n}_dim1_gather
    op: gather
    index: [n, n/2]

  # flaggems_*: FlagGems' index_copy shapes, with half of the dim written.
  - &flat
    name: flaggems_{a}x{b}_dim0_{op}
    op: "{op}"
    params:
      - {op: index_copy_, a: 1, b: 2}
      - {op: index_copy, a: 1, b: 2}
      - {op: index_copy_, a: 4096, b: 256}
      - {op: index_copy, a: 4096, b: 256}
    sizes: {smoke: {params: {op: [index_copy_, index_copy], a: 1, b: 2}}}
    input: [a, b]
    dim: 0
    index: [(a+1)//2]
    source: [(a+1)//2, b]
  - <<: *flat
    name: flaggems_{a}x{b}_dim1_{op}
    dim: 1
    index: [(b+1)//2]
    source: [a, (b+1)//2]
  - &deep
    name: flaggems_{a}x{b}x{c}_dim0_{op}
    op: "{op}"
    params:
      - {op: index_copy_, a: 200, b: 40999, c: 3}
      - {op: index_copy, a: 200, b: 40999, c: 3}
      - {op: index_copy_, a: 64, b: 512, c: 512}
      - {op: index_copy, a: 64, b: 512, c: 512}
    sizes:
      quick: &shrunk
        params:
          - {op: index_copy_, a: 200, b: 2561, c: 3}
          - {op: index_copy, a: 200, b: 2561, c: 3}
          - {op: index_copy_, a: 64, b: 128, c: 128}
          - {op: index_copy, a: 64, b: 128, c: 128}
      smoke: skip
    input: [a, b, c]
    dim: 0
    index: [(a+1)//2]
    source: [(a+1)//2, b, c]
  - <<: *deep
    name: flaggems_{a}x{b}x{c}_dim1_{op}
    sizes: {quick: *shrunk, smoke: {params: {op: [index_copy_, index_copy], a: 20, b: 41, c: 3}}}
    dim: 1
    index: [(b+1)//2]
    source: [a, (b+1)//2, c]

  # op_*: one case of each index op that is not above, and of each family of the others.
  - &table
    name: op_take
    op: take
    params: {rows: 65536, width: 128}
    sizes:
      quick: {params: {rows: 8192, width: 128}}
      smoke: {params: {rows: 256, width: 32}}
    input: [rows, width]
    index: [rows*width/16]
  - <<: *table
    name: op_embedding
    op: embedding
    index: {shape: [8, rows/32], pattern: zipf}
  - &pairs
    <<: *table
    name: op_index
    op: index
    input: [rows, 4, width/4]
    index:
    indices: [[rows/2], {shape: [rows/2], pattern: uniform}]
  - <<: *pairs
    name: op_index_put_
    op: index_put_
    source: [rows/2, width/4]
  - <<: *pairs
    name: op_index_put_accumulate
    op: index_put
    source: [rows/2, width/4]
    accumulate: true
  - <<: *table
    name: op_index_add
    op: index_add
    dim: 0
    index: [rows/2]
    source: [rows/2, width]
  - name: op_{op}
    op: "{op}"
    params: {op: &scatters [scatter_, scatter, scatter_add_, scatter_add], n: 2048}
    sizes: {quick: {params: {op: *scatters, n: 1024}}, smoke: {params: {op: *scatters, n: 64}}}
    input: [n, n]
    dim: 1
    index: [n, n/2]
    source: [n, n/2]
  - &reduce
    name: op_amax_scatter_reduce_
    op: scatter_reduce_
    reduce: amax
    params: {rows: 16384, width: 128}
    sizes:
      quick: {params: {rows: 2048, width: 128}}
      smoke: {params: {rows: 64, width: 32}}
    input: [rows, width]
    dim: 0
    index: {shape: [2*rows, 1], expand: [2*rows, width]}
    source: [2*rows, width]
  - <<: *reduce
    name: op_mean_scatter_reduce
    op: scatter_reduce
    reduce: mean
  - <<: *table
    name: op_embedding_bag
    op: embedding_bag
    index: [rows/2]
    offsets: [rows/32]
  - &square
    name: op_copy_transposed_to_bf16
    op: copy
    params: {n: 2048}
    sizes: {quick: {params: {n: 1024}}, smoke: {params: {n: 64}}}
    input: {shape: [n, n], permute: [1, 0]}
    out: {dtype: bf16}
  - {<<: *square, name: op_silu, op: silu, input: [n, n], out: null}
  - {<<: *square, name: op_sum_dim0, op: sum, input: [n, n], dim: 0, out: null}
