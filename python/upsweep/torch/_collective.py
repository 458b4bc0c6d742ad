"""The exchange of summaries over a `torch.distributed` group, and its derivatives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed
from torch.autograd import forward_ad


@dataclass(frozen=True)
class Group:
    name: str
    size: int
    rank: int

    @staticmethod
    def of(across: Any) -> Group:
        """From a process group, or the name by which a compiled graph knows one."""
        groups = distributed.distributed_c10d._world.pg_names
        group = next((group for group, name in groups.items() if across is group or across == name), None)
        if group is None:
            is_foreign = across is distributed.GroupMember.NON_GROUP_MEMBER
            given = "a group without this process" if is_foreign else repr(across)
            raise TypeError(
                f"across is {given}, but must be a torch.distributed group that this process is in"
            )
        return Group(groups[group], group.size(), group.rank())

    def gather(self, message: Tensor, is_final: bool) -> Tensor:
        if message.is_complex():
            return torch.view_as_complex(self.gather(torch.view_as_real(message), is_final).contiguous())
        return _Exchange.apply(message, self, is_final, True)  # type: ignore[no-any-return]


class _Exchange(torch.autograd.Function):
    """A gather, or its transpose: this rank's row, summed over the ranks unless all have the same rows."""

    @staticmethod
    def forward(x: Tensor, group: Group, is_final: bool, gathers: bool) -> Any:
        engine = torch.ops._c10d_functional
        if gathers:
            return engine.wait_tensor(
                engine.all_gather_into_tensor(x[None].contiguous(), group.size, group.name)
            )
        if is_final:
            return x[group.rank].clone()
        return engine.wait_tensor(
            engine.reduce_scatter_tensor(x.contiguous(), "sum", group.size, group.name)
        )[0].clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _, ctx.group, ctx.is_final, ctx.gathers = inputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Exchange.apply(grad, ctx.group, ctx.is_final, not ctx.gathers), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):
            return _Exchange.apply(tangent, ctx.group, ctx.is_final, ctx.gathers)

    @staticmethod
    def vmap(info: Any, dims: Any, x: Tensor, *settings: Any) -> Any:
        result = _Exchange.apply(x.movedim(dims[0], -1), *settings)
        return result, result.ndim - 1
