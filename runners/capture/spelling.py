"""A call of an ATen operator as a case: one of the table's ops, or else a region."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tag, Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from runners.capture.findings import COMPUTE, Group, LeftOut, Spelling, stored_bytes
from runners.capture.functions import as_region
from runners.capture.views import is_mask, view_of
from runners.kernels.calls import Call, Operator
from runners.kernels.storage import storage_of, tensors_in
from runners.ops import OPS, OperandError

_COMPUTE = re.compile(
    r"(^|_)((add|baddb|addb|b)?m[mv]|v?dot|matmul|linear|convolution|conv(\dd)?|attention|attn"
    r"|rnn|lstm|gru)(_|$)"
)
_FILL = re.compile(r"(new_)?(zeros?|ones|full|fill)(_like|_)?")


def is_composite(overload: OpOverload) -> bool:
    """Whether PyTorch runs it by calling other operators, as it does `linear` and `to`."""
    name, has = overload.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    if not torch._C._dispatch_has_kernel(name):
        return False
    own = ("CPU", "CUDA", "CompositeExplicitAutograd")
    return has(name, "CompositeImplicitAutograd") and not any(has(name, key) for key in own)


def is_compute(name: str) -> bool:
    return bool(_COMPUTE.search(name))


def is_free(operator: Operator) -> bool:
    """Whether it moves no elements."""
    return operator.is_view or operator.is_allocation


def screen(operator: Operator) -> None:
    """Raises `LeftOut` for a call that cannot be a case, whatever its result."""
    tags, leaves = operator.overload.tags, tree_leaves(operator.arguments)
    if is_compute(operator.name):
        raise LeftOut(COMPUTE)
    if operator.overload.namespace != "aten":
        raise LeftOut("not PyTorch's own operators")
    if not all(is_plain(leaf) for leaf in leaves if isinstance(leaf, Tensor)):
        raise LeftOut("on tensors that are sparse, nested or of a subclass")
    if Tag.nondeterministic_seeded in tags:
        raise LeftOut("random, so they cannot be checked")
    if "indices" in operator.arguments:  # Indexing has the tag below, but its masks are saved.
        shaped_by_data = any(
            is_mask(t) and t.is_meta for t in tensors_in(operator.arguments["indices"])
        )
    else:
        shaped_by_data = Tag.dynamic_output_shape in tags or Tag.data_dependent_output in tags
    if shaped_by_data:
        raise LeftOut("their work depends on values, which are not saved")
    if not operator.read and not _FILL.fullmatch(operator.name):
        raise LeftOut("they read no tensor")


def is_plain(tensor: Tensor) -> bool:
    ordinary = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return ordinary and tensor.layout == torch.strided and not tensor.is_nested


def group_of(operator: Operator, result: Any) -> Group:
    """An empty group for calls like this one, which `screen` has passed. Raises `LeftOut`."""
    targets = operator.targets(result)
    if not any(target.numel() for target in targets):
        raise LeftOut("they write no element")
    if len({tensor.device for tensor in (*operator.read, *targets) if tensor.ndim}) > 1:
        raise LeftOut("copies between devices")
    spelling = _as_op(operator, result) or as_region(operator)
    if not operator.written:
        spelling = replace(spelling, new_bytes=max(target.nbytes for target in targets))
    moved = [view_of(tensor) for tensor in (*operator.read, *targets)]
    sizes = [stored_bytes(view.layout) for view in moved]
    if spelling.op in OPS and OPS[spelling.op].picks:  # Most of a table is never touched.
        sizes[0] = min(sizes[0], max(sizes[1:]))
    return Group(operator.name, spelling, nbytes=sum(sizes))


def _as_op(operator: Operator, result: Any) -> Spelling | None:
    def scalar(_: Any, like: Tensor) -> Tensor:
        return torch.empty((), dtype=like.dtype, device="meta")

    if (given := operator.arguments).get("include_last_offset"):  # which starts no bag
        starts = {"offsets": given["offsets"][:-1], "include_last_offset": False}
        operator = operator._replace(arguments=given | starts)
    if _FILL.fullmatch(operator.name) and isinstance(result, Tensor):
        # As a region its result would be a constant, which no check can tell from doing nothing.
        call: Call | None = Call(OPS["copy"], {"input": scalar(0, result), "out": result})
    else:
        call = operator.as_call(result, scalar)
    if call is None or call.op.name not in OPS:
        return None
    op, arguments = call.op, dict(call.arguments)
    # A case's operands each have a storage of their own.
    places = [(storage_of(t), t.storage_offset()) for t in call.tensors]
    if len(set(places)) < len(places):
        return None
    if op.name == "copy":
        arguments["input"] = arguments["input"].expand(result.shape)
    with suppress(OperandError):
        Call(op, arguments).lower()
        if not operator.written and not _needs_describing(call, result):
            arguments.pop("out", None)
        keys = {
            name: _plain(value, op.roles[name] in ("index", "indices", "offsets"))
            for name, value in arguments.items()
            if value is not op.defaults.get(name)
        }
        if keys.get("dim") == []:
            del keys["dim"]
        return Spelling(op.name, keys)
    return None


def _needs_describing(call: Call, result: Any) -> bool:
    """Whether a new result differs from the `out` that a case has by default."""
    casts = call.op.name == "copy" and result.dtype != call.arguments["input"].dtype
    return casts or not call.arguments["out"].is_contiguous()


def _plain(value: Any, is_index: bool) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, is_index) for item in value]
    return view_of(value, is_index) if isinstance(value, Tensor) else value
