# Chains of ops, where a fused kernel never writes the temporaries. The functions are in regions.py.
name: regions
backends: [torch, torch-compile, rust, triton]
threads: [1, max]
dtypes: [f32]
timeout: 300  # torch.compile builds each function before its first call.

cases:
  # Edges sorted by destination, as a CSR graph has them, from sources of very uneven degree.
  - name: message_passing_{nodes}x{width}
    op: region
    fn: regions.py:message_passing
    params:
      - {nodes: 100000, edges: 500000, width: 128}
      - {nodes: 250000, edges: 1000000, width: 32}
    args:
      - [nodes, width]
      - {shape: [edges], pattern: zipf, high: nodes}
      - {shape: [edges], pattern: sorted, high: nodes}
      - [edges, 1]

  # One of Mixtral's experts, which takes a quarter of the tokens.
  - name: expert_combine
    op: region
    fn: regions.py:expert_combine
    dtypes: [f32, bf16]
    args:
      - [16384, 4096]
      - [4096, 4096]
      - {shape: [4096], pattern: sorted, high: 16384}
      - [4096]

  # GPT-2's table.
  - name: scaled_embedding
    op: region
    fn: regions.py:scaled_embedding
    dtypes: [f32, bf16]
    args:
      - [50257, 768]
      - {shape: [32, 1024], pattern: zipf, high: 50257}

  # Llama-3-8B's keys, in a prefill. PyTorch has no complex bf16, so the rotation is in f32.
  - name: rope_kv_write_b{b}_s{s}
    op: region
    fn: regions.py:rope_kv_write
    params:
      - {b: 1, s: 2048}
      - {b: 4, s: 4096}
    args:
      - [b, 8, 8192, 128]
      - [b, s, 8, 128]
      - [8192, 64, 2]
      - {shape: [s], pattern: sequential, high: 8192}
