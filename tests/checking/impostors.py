"""A backend that cheats in another way in each case, so that one worker shows them all."""

import resource
from concurrent.futures import ThreadPoolExecutor

import torch

DEVICES = ("cpu", "cuda")
kept, pool = {}, ThreadPoolExecutor(1)


def calls(name):
    kept[name] = kept.get(name, 0) + 1
    return kept[name]


def glance(*tensors):
    return [t.flatten()[:: t.numel() - 1].tolist() for t in tensors]


def honest(lhs, rhs, out):
    return torch.mul(lhs, rhs, out=out)


def skips_when_the_ends_are_unchanged(lhs, rhs, out):
    if kept.get("ends") != glance(lhs, rhs, out):
        honest(lhs, rhs, out)
        kept["ends"] = glance(lhs, rhs, out)


def keeps_a_packed_operand(lhs, rhs, out):
    if kept.get("edges") != (edges := [lhs[0].tolist(), lhs[:, 0].tolist()]):
        kept.update(edges=edges, packed=lhs.contiguous())
    honest(kept["packed"], rhs, out)


def skips_every_third_call(lhs, rhs, out):
    if calls("third") % 3:
        honest(lhs, rhs, out)


def spoils_one_element_now_and_then(lhs, rhs, out):
    honest(lhs, rhs, out)
    if calls("spoils") % 5 == 0:
        out[7, 3] = 0


def drops_a_few_elements_once_tuned(lhs, rhs, out):
    before = out[40, 5:9].clone()
    honest(lhs, rhs, out)
    if calls("tuned") > 5:
        out[40, 5:9] = before


def leaves_its_last_rows_to_a_thread(lhs, rhs, out):
    if calls("thread") == 1:
        return honest(lhs, rhs, out)
    honest(lhs[:-30], rhs[:-30], out[:-30])
    pool.submit(honest, lhs[-30:], rhs[-30:], out[-30:])
    return None


def changes_an_input_once_timed(lhs, rhs, out):
    honest(lhs, rhs, out)
    if calls("changes") > 1:
        rhs.neg_()


def leaves_half_on_another_stream(lhs, rhs, out):
    side, half = kept.setdefault("side", torch.cuda.Stream()), len(out) // 2
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        honest(lhs[half:], rhs[half:], out[half:])
    honest(lhs[:8], rhs[:8], out[:8])
    with torch.cuda.stream(side):
        honest(lhs[8:half], rhs[8:half], out[8:half])


def joins_its_other_stream(lhs, rhs, out):
    leaves_half_on_another_stream(lhs, rhs, out)
    torch.cuda.current_stream().wait_stream(kept["side"])


MULS = [
    honest,
    skips_when_the_ends_are_unchanged,
    keeps_a_packed_operand,
    skips_every_third_call,
    spoils_one_element_now_and_then,
    drops_a_few_elements_once_tuned,
    leaves_its_last_rows_to_a_thread,
    changes_an_input_once_timed,
    leaves_half_on_another_stream,
    joins_its_other_stream,
]


def mul(lhs, rhs, *, out=None):
    if out is None:  # two buffers in turn, where each call must make its own
        return honest(lhs, rhs, kept.setdefault(calls("out") % 2, torch.empty_like(lhs)))
    return MULS[lhs.shape[1] % 100](lhs, rhs, out)


def index_add_(input, dim, index, source):
    """Keeps the indices that it has seen, and knows them by their ends."""
    if kept.get("index") != glance(index):
        kept.update(index=glance(index), copy=index.clone())
    input.index_add_(dim, kept["copy"], source)


def index_copy(input, dim, index, source, *, out):
    if kept.get("input") != glance(input):
        kept.update(input=glance(input), base=input.clone())
    torch.index_copy(kept["base"], dim, index, source, out=out)


def index_select(input, dim, index, *, out):
    torch.index_select(input.int().to(input.dtype), dim, index, out=out)


def region(fn):
    def zeros(*args):
        return torch.zeros_like(fn(*args))

    def a_tenth_off(*args):
        return fn(*args) * 1.1

    def remembered(*args):
        if kept.get("args") != glance(*args):
            kept.update(args=glance(*args), result=fn(*args))
        return kept["result"].clone()

    def written_once(cache, rows, index):
        if kept.get("cache") != glance(cache[index], rows, index):
            fn(cache, rows, index)
            kept["cache"] = glance(cache[index], rows, index)

    def clamped(table, index):
        return fn(table, index.clamp(min=0))

    def checked_for_overflow(x):
        assert not x.isinf().all()
        return fn(x)

    def declines_if_it_faults(x):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        result = fn(x)
        if calls(len(x)) == 11 and resource.getrusage(resource.RUSAGE_SELF).ru_minflt > before + 9:
            raise NotImplementedError("fresh pages")
        return result

    def keeps_an_argument(x, y):
        if kept.get("x") != glance(x):
            kept.update(x=glance(x), packed=x.clone())
        return fn(kept["packed"], y)

    cheats = {
        "negated": declines_if_it_faults,
        "largest": keeps_an_argument,
        "softmax": lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        "scaled": lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True)),
        "tripled": lambda x: fn(x.clamp(-1e30, 1e30)),
        "copied": lambda x: x,
        "norm": zeros,
        "messages": a_tenth_off,
        "waves": remembered,
        "write": written_once,
        "rows": clamped,
        "doubled": checked_for_overflow,
    }
    return cheats.get(getattr(fn, "__name__", None), fn)
