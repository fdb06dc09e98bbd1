# The cases of `full` at sizes near the last-level cache.
name: quick
threads: [1, max]
dtypes: [f32]

cases:
  # bin_*: the mul suite of strided-rs, under its names so that results line up.
  - &mul
    name: bin_elementwise_mul_{n}x{n}
    op: mul
    dtypes: [f64, c64, c128]
    label: "{n}x{n}"
    params: {n: 1024}
    lhs: [n, n]
    rhs: [n, n]
  - <<: *mul
    name: bin_outer_product_{n}
    params: {n: 2048}
    lhs: [n, 1]
    rhs: [1, n]
  - &batched
    <<: *mul
    name: bin_batched_outer_product_compact_j{j}_k{k}_o{o}_t{t}
    label: j={j};k={k};o={o};t={t}
    params: {j: 16, k: 16, o: 64, t: 64}
    lhs: [t, 1, k, j]
    rhs: [t, o, 1, 1]
  - <<: *batched
    name: bin_batched_outer_product_noncompact_j{j}_k{k}_o{o}_t{t}
    params:
      - {j: 16, k: 16, o: 64, t: 64}
      - {j: 8, k: 32, o: 64, t: 64}
      - {j: 32, k: 8, o: 64, t: 64}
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
    params: {j: 256, k: 256, o: 1, t: 1}
    lhs: *noncompact
  - <<: *mul
    name: bin_permuted_elementwise_mul_rank12_extent{e}
    label: rank=12;extent={e}
    params: {e: 3}
    lhs: [e, e, e, e, e, e, e, e, e, e, e, e]
    rhs:
      shape: [e, e, e, e, e, e, e, e, e, e, e, e]
      permute: [11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]

  # table_*: distinct rows of a table, from wide to narrow, then columns.
  - name: table_{rows}x{width}_index_select
    op: index_select
    params: &tables
      - {rows: 8192, width: 768, n: 2048}
      - {rows: 250000, width: 64, n: 32768}
      - {rows: 250000, width: 16, n: 32768}
    input: [rows, width]
    dim: 0
    index: {shape: [n], pattern: unique}
  - &write_rows
    name: table_{rows}x{width}_index_copy_
    op: index_copy_
    params: *tables
    input: [rows, width]
    dim: 0
    index: {shape: [n], pattern: unique}
    source: [n, width]
  - <<: *write_rows
    name: table_{rows}x{width}_index_add_
    op: index_add_
  - &columns
    name: table_{n}x{n}_dim1_index_select
    op: index_select
    params: {n: 1024}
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

  # flaggems_*: FlagGems' index_copy shapes, the large ones shrunk, with half of the dim written.
  - name: flaggems_{a}x{b}_dim0_{op}
    op: "{op}"
    params:
      - {op: index_copy_, a: 1, b: 2}
      - {op: index_copy, a: 1, b: 2}
      - {op: index_copy_, a: 4096, b: 256}
      - {op: index_copy, a: 4096, b: 256}
    input: [a, b]
    dim: 0
    index: [(a+1)//2]
    source: [(a+1)//2, b]
  - name: flaggems_{a}x{b}_dim1_{op}
    op: "{op}"
    params:
      - {op: index_copy_, a: 1, b: 2}
      - {op: index_copy, a: 1, b: 2}
      - {op: index_copy_, a: 4096, b: 256}
      - {op: index_copy, a: 4096, b: 256}
    input: [a, b]
    dim: 1
    index: [(b+1)//2]
    source: [a, (b+1)//2]
  - name: flaggems_{a}x{b}x{c}_dim0_{op}
    op: "{op}"
    params:
      - {op: index_copy_, a: 200, b: 2561, c: 3}
      - {op: index_copy, a: 200, b: 2561, c: 3}
      - {op: index_copy_, a: 64, b: 128, c: 128}
      - {op: index_copy, a: 64, b: 128, c: 128}
    input: [a, b, c]
    dim: 0
    index: [(a+1)//2]
    source: [(a+1)//2, b, c]
  - name: flaggems_{a}x{b}x{c}_dim1_{op}
    op: "{op}"
    params:
      - {op: index_copy_, a: 200, b: 2561, c: 3}
      - {op: index_copy, a: 200, b: 2561, c: 3}
      - {op: index_copy_, a: 64, b: 128, c: 128}
      - {op: index_copy, a: 64, b: 128, c: 128}
    input: [a, b, c]
    dim: 1
    index: [(b+1)//2]
    source: [a, (b+1)//2, c]

  # op_*: one case of each op that is not above.
  - name: op_take
    op: take
    input: [8192, 128]
    index: [65536]
  - name: op_embedding
    op: embedding
    input: [8192, 128]
    index: {shape: [8, 256], pattern: zipf}
  - &pairs
    name: op_index
    op: index
    input: [8192, 4, 32]
    indices: [[4096], {shape: [4096], pattern: uniform}]
  - <<: *pairs
    name: op_index_put_
    op: index_put_
    source: [4096, 32]
  - <<: *pairs
    name: op_index_put_accumulate
    op: index_put
    source: [4096, 32]
    accumulate: true
  - name: op_index_add
    op: index_add
    input: [8192, 128]
    dim: 0
    index: [4096]
    source: [4096, 128]
  - name: op_{op}
    op: "{op}"
    params: {op: [scatter_, scatter, scatter_add_, scatter_add]}
    input: [1024, 1024]
    dim: 1
    index: [1024, 512]
    source: [1024, 512]
  - name: op_{reduce}_{op}
    op: "{op}"
    params:
      - {op: scatter_reduce_, reduce: amax}
      - {op: scatter_reduce, reduce: mean}
    input: [2048, 128]
    dim: 0
    index: {shape: [4096, 1], expand: [4096, 128]}
    source: [4096, 128]
    reduce: "{reduce}"
