"""The two loops that run on a GPU. Every time is from NumPy arrays to NumPy arrays.

It runs alone too, as `python -m benchmarks.gpu`, which needs no package for files or blocks.
"""

import numpy as np

import gapless
from benchmarks import kernel, kernel_peers, regem
from benchmarks.measure import Target, print_table, seconds, timed
from gapless.numerics import threads
from tests.synthetic import rms


def card():
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()


def keops(x, y, h):
    """In single precision, which is its fastest and meets the tolerance."""
    return kernel_peers.keops(x.astype(np.float32), y.astype(np.float32), h, None)


def blocked_torch(x, y, h, rows=2048):
    import torch

    x = torch.tensor(x / h, dtype=torch.float32, device="cuda")
    columns = torch.tensor(np.column_stack([np.ones(len(y)), y]), dtype=x.dtype, device="cuda")
    own, ones = -(x * x).sum(1, keepdim=True) / 2, torch.ones_like(x[:, :1])
    left, right = torch.hstack([x, own, ones]), torch.hstack([x, ones, own]).T
    sums = torch.vstack([(part @ right).exp_() @ columns for part in left.split(rows)])
    return (sums[:, 1] / sums[:, 0]).cpu().numpy()


def kernel_sums(wanted):
    sizes = {"a million samples": 10**6, "100,000 samples": 10**5}
    for name, n in filter(lambda item: wanted(item[0]), sizes.items()):
        work = kernel.scattered(lambda rng, n=n: rng.normal(size=(n, 8)), 0.8)
        x, y, h, meter = work.x, work.y, work.h, work.error_meter()
        options = {"bandwidth": h, "degree": 0, "tol": kernel.TOL, "device": "cuda"}
        time, result = timed(lambda x=x, y=y, options=options: gapless.smooth(y, x, **options))
        for peer, run in {"PyKeOps": keops, "PyTorch, in blocks": blocked_torch}.items():
            peer_time, values = timed(lambda run=run, x=x, y=y, h=h: run(x, y, h), 1.0)
            yield {
                "workload": name,
                "card": card(),
                "gapless": Target(time, at_most=1, unit=" s"),
                "error": f"{meter(result.values):.1g}",
                "peer": peer,
                "its time": seconds(peer_time),
                "its error": f"{meter(values):.1g}",
                "ratio": Target(peer_time / time, at_least=2 if n == 10**6 else None),
            }


def iterations(wanted):
    shapes = {"2000 × 1000": (2000, 1000), "20,000 × 4000": (20_000, 4000)}
    regem.ours(regem.synthetic(600, 300))  # Compile first: the CPU's long run is timed only once.
    for name, shape in filter(lambda item: wanted(item[0]), shapes.items()):
        X, is_large = regem.synthetic(*shape), shape[0] > 10_000
        time, gpu = timed(lambda X=X: regem.ours(X, device="cuda"), 1.0)
        cpu_time, cpu = timed(lambda X=X: regem.ours(X), 0.0, least=1 if is_large else 2)
        gaps = np.isnan(X)
        yield {
            "workload": name,
            "card": card(),
            "GPU, per iteration": Target(time / regem.ITERATIONS, at_most=2, unit=" s"),
            f"CPU, {threads.count()} threads": seconds(cpu_time / regem.ITERATIONS),
            "ratio": Target(cpu_time / time, at_least=10 if is_large else None),
            "fills apart, rms in Xerr": f"{rms((gpu.X - cpu.X)[gaps] / cpu.Xerr[gaps]):.1g}",
            "Xerr apart, at most": f"{abs(gpu.Xerr[gaps] / cpu.Xerr[gaps] - 1).max():.1g}",
        }


TABLES = {
    "gpu-kernel": ("Kernel sums on a GPU, in eight dimensions", kernel_sums),
    "gpu-regem": ("RegEM on a GPU, with 10 % of scattered gaps", iterations),
}

if __name__ == "__main__":
    for title, rows in TABLES.values():
        print_table(title, rows(lambda row: True))
