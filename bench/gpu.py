"""Times upsweep on CUDA tensors beside PyTorch's scans and a device copy, and prints a Markdown table.

Arguments select the cases whose names contain one of them. Each result is first compared with the CPU core
in float64. A peer that is wrong or fails is left out and named, and a wrong result of ours stops the run.
"""

import functools
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import upsweep
from torch import Tensor
from torch._higher_order_ops import associative_scan


class Case(NamedTuple):
    op: str
    shape: tuple[int, ...]
    axis: int
    dtype: torch.dtype = torch.float32

    def __str__(self) -> str:
        dtype = "" if self.dtype is torch.float32 else f" {str(self.dtype).removeprefix('torch.')}"
        return f"{self.op} {'×'.join(map(str, self.shape))} axis {self.axis}{dtype}"

    def inputs(self) -> list[Tensor]:
        """Factors whose products stay near 1 and small addends, or logits. `shape` is that of the first."""
        torch.manual_seed(0)
        if self.op in ("logcumsumexp", "entropy"):
            return [(3 * torch.randn(self.shape, device="cuda")).to(self.dtype)]
        spread = 0.5 / math.sqrt(self.shape[self.axis] * (self.shape[-1] if "mat" in self.op else 1))
        noise = torch.randn(self.shape, device="cuda") * spread
        factors = noise + (torch.eye(self.shape[-1], device="cuda") if "mat" in self.op else 1)
        found = {"cumsum": [noise], "linear_scan": [factors, noise], "matrix_scan": [factors, noise[..., 0]]}
        return [x.to(self.dtype).contiguous() for x in found.get(self.op, [factors])]


CASES = [
    Case("cumprod", (32, 1024), 1),
    Case("cumprod", (16384, 4096), 1),
    Case("cumprod", (524288, 128), 1),
    Case("cumprod", (4096, 16384), 0),
    Case("cumprod", (1 << 26,), 0),
    Case("cumsum", (16384, 4096), 1),
    Case("cumsum", (8192, 4096), 1, torch.float64),
    Case("cumsum", (1 << 26,), 0),
    Case("linear_scan", (8, 1536, 4096), 2),
    Case("linear_scan", (8, 4096, 1536), 1),
    Case("linear_scan", (8, 4096, 1536), 1, torch.bfloat16),
    Case("cummatmul", (65536, 32, 4, 4), 1),
    Case("cummatmul", (8, 16384, 3, 3), 1),
    Case("cummatmul", (64, 256, 32, 32), 1),
    Case("chain_matmul", (4096, 1024, 2, 2), 1),
    Case("matrix_scan", (64, 2048, 16, 16), 1),
    Case("logcumsumexp", (16384, 4096), 1),
    Case("entropy", (512, 151936), 1),
]


def compiled_scan(case: Case) -> Callable[..., Tensor]:
    """`associative_scan`: numbers take Inductor's own scan kernel, and matrices its tree of whole slices."""
    combine: Any = {
        "cumprod": lambda p, q: (p[0] * q[0],),
        "cumsum": lambda p, q: (p[0] + q[0],),
        "logcumsumexp": lambda p, q: (torch.logaddexp(p[0], q[0]),),
        "linear_scan": lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]),
        "matrix_scan": lambda p, q: (q[0] @ p[0], (q[0] @ p[1][..., None])[..., 0] + q[1]),
    }.get(case.op, lambda p, q: (p[0] @ q[0],))

    def scan(*inputs: Tensor) -> Tensor:
        mode = "generic" if "mat" in case.op else "pointwise"
        prefixes = associative_scan(combine, inputs, case.axis, combine_mode=mode)[-1]
        return prefixes.select(case.axis, -1) if case.op == "chain_matmul" else prefixes

    def entropy(logits: Tensor) -> Tensor:
        logs = logits.log_softmax(case.axis)
        return -(logs.exp() * logs).sum(case.axis)

    torch.compiler.reset()
    return torch.compile(entropy if case.op == "entropy" else scan, dynamic=False, fullgraph=True)


def passes(fn: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> dict[str, Callable[[], Any]]:
    leaves = [x.detach().requires_grad_() for x in inputs]
    return {"forward": lambda: [fn(*inputs)], "both": lambda: torch.autograd.grad(fn(*leaves), leaves, grad)}


def seconds(call: Callable[[], object]) -> float:
    """The best of five bursts, by the host's clock, so that the cost of a call counts too."""

    def burst(count: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    count = math.ceil(0.02 / burst(2))
    return min(burst(count) for _ in range(5))


def fault(call: Callable[[], Any], expected: list[Tensor]) -> str | None:
    try:
        pairs = list(zip(call(), expected, strict=True))
    except Exception as error:
        return f"raises {error!r:.300}"
    allowed = {2: 5e-2, 4: 2e-3, 8: 1e-9}[pairs[0][0].itemsize]
    return None if all((got - truth).norm() < allowed * truth.norm() for got, truth in pairs) else "is wrong"


def measure(case: Case, notes: list[str]) -> dict[str, dict[str, float]]:
    """For each pass, the time of each contestant, and of a copy that moves as many bytes as the pass must."""
    inputs, ours = case.inputs(), functools.partial(getattr(upsweep, case.op), axis=case.axis)
    grad = torch.randn_like(ours(*inputs))
    field = {"upsweep": ours, "compiled": compiled_scan(case)}
    if hasattr(torch, case.op) and "mat" not in case.op:
        field[f"torch.{case.op}"] = functools.partial(getattr(torch, case.op), dim=case.axis)

    # Backward, the upstream gradient is read and the others written, and all but a sum read their inputs.
    read = sum(x.nbytes for x in inputs)
    traffic = {"forward": read + grad.nbytes, "both": 2 * grad.nbytes + (2 + (case.op != "cumsum")) * read}
    table = {}
    for which, reference in passes(ours, [x.double().cpu() for x in inputs], grad.double().cpu()).items():
        expected, times = [x.cuda() for x in reference()], {}
        for name, fn in field.items():
            call = passes(fn, inputs, grad)[which]
            if found := fault(call, expected):
                assert name != "upsweep", f"upsweep {found} on {case}"
                notes.append(f"{name} {found} on {case}, {which}")
            else:
                times[name] = seconds(call)
        source, target = torch.empty(2, traffic[which] // 32 * 4, device="cuda")
        table[which] = times | {"copy": seconds(functools.partial(target.copy_, source))}
    return table


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| case | passes | our ms | of copy bandwidth | fastest peer | its time over ours |")
    print("|---|---|--:|--:|---|--:|")
    ratios, notes = [], []
    for case in CASES:
        if any(pattern in str(case) for pattern in sys.argv[1:] or [""]):
            for which, times in measure(case, notes).items():
                ours, copy = times.pop("upsweep"), times.pop("copy")
                peer = min(times, key=times.__getitem__, default=None)
                ratios += [times[peer] / ours] if peer else []
                against = f"{peer} | {ratios[-1]:.1f}×" if peer else "none |"
                print(f"| {case} | {which} | {ours * 1e3:.3g} | {copy / ours:.0%} | {against} |", flush=True)
    print(f"| geometric mean | | | | | {statistics.geometric_mean(ratios):.1f}× |\n", *notes, sep="\n")


if __name__ == "__main__":
    main()
