"""Time whole layers and models under `torch.compile`: python scripts/in_a_model.py

Eager mode, Inductor and our backend take turns in one process, with default settings. Each one's
outputs, and in training its gradients, are first compared with eager's. It needs torch_geometric,
transformers and timm; the weights are random.
"""

import argparse
from collections.abc import Callable
from itertools import count, takewhile
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn

from runners.worker.linux import keep_freed_memory

FEWEST_ROUNDS, SECONDS = 7, 4
WIDTH = 128
GRAPHS = {"cpu": (50_000, 500_000), "cuda": (169_343, 2_332_486)}
"""Nodes and edges. The second are the sizes of ogbn-arxiv, with each edge in both directions."""
LAYERS = ("GCNConv", "GATConv", "SAGEConv")
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 3e-2}
"""On the whole error. Sums in another order, through a few layers, stay well below these."""

Subject = tuple[nn.Module, tuple[Tensor, ...]]


def graph_layer(name: str, device: str) -> Subject:
    # PyG scripts some functions as it is imported, which PyTorch 2.16 can no longer do.
    torch.jit.script = lambda function, *args, **kwargs: function
    import torch_geometric

    nodes, edges = GRAPHS[device]
    features = torch.randn(nodes, WIDTH, requires_grad=True)
    return getattr(torch_geometric.nn, name)(WIDTH, WIDTH), (
        features,
        torch.randint(nodes, (2, edges)),
    )


def llama(name: str, device: str) -> Subject:
    from transformers import LlamaConfig, LlamaModel

    width, batch = (2048, 8) if device == "cuda" else (512, 1)
    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=2,
        num_attention_heads=width // 64,
        num_key_value_heads=width // 256,
        vocab_size=4096,
        use_cache=False,
    )
    return LlamaModel(config), (torch.randint(4096, (batch, 512)),)


def swin(name: str, device: str) -> Subject:
    import timm

    model = timm.create_model("swin_tiny_patch4_window7_224", depths=(2, 2, 2, 2), drop_path_rate=0)
    return model, (torch.randn(64 if device == "cuda" else 2, 3, 224, 224),)


SUBJECTS = {**dict.fromkeys(LAYERS, graph_layer), "Llama": llama, "Swin": swin}


def step(model: Any, inputs: tuple[Tensor, ...], training: bool) -> Callable[[], list[Tensor]]:
    """A call that gives the output and, in training, the gradients."""
    leaves = [tensor for tensor in (*inputs, *model.parameters()) if tensor.requires_grad]
    seeds: list[Tensor] = []

    def run() -> list[Tensor]:
        with torch.set_grad_enabled(training):
            output = model(*inputs)
        output = output if isinstance(output, Tensor) else output[0]
        if not training:
            return [output]
        if not seeds:
            drawn = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            seeds.append(drawn.to(output))
        return [output, *torch.autograd.grad(output, leaves, seeds)]

    return run


def seconds(run: Callable[[], Any], device: str) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = perf_counter()
    run()
    synchronize()
    return perf_counter() - start


def difference(found: list[Tensor], expected: list[Tensor]) -> float:
    """The norm of all errors over that of all values: a gradient may be zero but for rounding."""
    ours, eagers = (
        torch.cat([t.detach().double().flatten() for t in ts]) for ts in (found, expected)
    )
    return float((ours - eagers).norm() / eagers.norm())


def compare(name: str, device: str, training: bool, backends: list[str]) -> dict[str, float]:
    torch.manual_seed(0)
    torch.compiler.reset()
    model, inputs = SUBJECTS[name](name, device)
    dtype = torch.bfloat16 if device == "cuda" and name not in LAYERS else torch.float32
    model = model.to(device, dtype).train(training)
    inputs = tuple(t.to(device, dtype if t.is_floating_point() else None) for t in inputs)
    runs = {"eager": step(model, inputs, training)}
    runs |= {b: step(torch.compile(model, backend=b), inputs, training) for b in backends}
    first = {backend: seconds(run, device) for backend, run in runs.items()}
    expected = runs["eager"]()
    errors = {backend: difference(run(), expected) for backend, run in runs.items()}
    if not max(errors.values()) < TOLERANCES[dtype]:
        raise SystemExit(f"{name} differs from eager: {errors}")
    times: dict[str, list[float]] = {backend: [] for backend in runs}
    end = perf_counter() + SECONDS
    for number in takewhile(lambda n: n < FEWEST_ROUNDS or perf_counter() < end, count()):
        for backend in list(runs)[:: 1 if number % 2 else -1]:
            times[backend].append(seconds(runs[backend], device))
    medians = {backend: median(each) for backend, each in times.items()}
    print(f"{name}, {'training' if training else 'forward'}")
    for backend, time in medians.items():
        figures = f"{time * 1e3:9.2f} ms {medians['eager'] / time:6.2f}x"
        others = f"error {errors[backend]:.0e}, first call {first[backend]:.1f} s"
        print(f"  {backend:12}{figures}  {others}")
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUBJECTS), help=", ".join(SUBJECTS))
    parser.add_argument("--device", choices=GRAPHS, default="cpu")
    parser.add_argument("--training", action="store_true", help="time the backward pass too")
    parser.add_argument("--keep-memory", action="store_true", help="let malloc keep what is freed")
    parser.add_argument("--no-inductor", action="store_true", help="save its compile time")
    options = parser.parse_args()
    if options.keep_memory:
        keep_freed_memory()
    peers = ["eager"] if options.no_inductor else ["eager", "inductor"]
    backends = [*peers[1:], "stridebench"]
    found = {
        name: compare(name, options.device, options.training, backends) for name in options.names
    }
    if layers := [found[name] for name in LAYERS if name in found]:
        for peer in peers:
            gain = geometric_mean(times[peer] / times["stridebench"] for times in layers)
            print(f"graph layers: {gain:.2f}x {peer} in geometric mean")


if __name__ == "__main__":
    main()
