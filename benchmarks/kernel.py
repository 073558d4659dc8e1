"""Kernel regression beside the fastest peer that reaches the same error."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import gapless
from benchmarks import kernel_peers as peers
from benchmarks.measure import Target, peak_bytes, seconds, timed
from tests import plain_kernel
from tests.synthetic import rms

TOL = 1e-4


def sines(x, rng, frequency=None):
    """The truth, with a standard deviation of 1, and it with noise of 0.3."""
    frequency = frequency or 1.8 / x.std()
    truth = np.sum(np.sin(frequency * x + 1) + np.sin(2.3 * frequency * x) / 2, axis=1)
    truth /= truth.std()
    return truth, truth + 0.3 * rng.normal(size=len(x))


@dataclass
class Workload:
    x: np.ndarray
    y: np.ndarray
    h: float
    targets: tuple | None = None
    image: np.ndarray | None = None

    def ours(self, degree=0, tol=TOL):
        data = (self.y, self.x) if self.image is None else (self.image,)
        return gapless.smooth(
            *data, grid=self.targets, bandwidth=self.h, degree=degree, tol=tol
        ).values.ravel()

    def error_meter(self):
        """The largest error, in y's deviations, at some queries: random and outlying ones."""
        axes = self.targets if self.image is None else map(np.arange, self.image.shape)
        z = (
            self.x
            if axes is None
            else np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, self.x.shape[1])
        )
        count = int(np.clip(2e7 / len(self.x), 10, 200))
        outlying = np.argsort(-np.linalg.norm(z - z.mean(axis=0), axis=1))[: 5 * count : 10]
        picked = np.append(np.random.default_rng(1).integers(len(z), size=count), outlying)
        exact = plain_kernel.ksrmv(self.x, self.y, self.h, z[picked])
        return lambda values: np.max(abs(values[picked] - exact)) / self.y.std()


def scattered(make, h, targets=None):
    x = make(rng := np.random.default_rng(0))
    return Workload(x, sines(x, rng)[1], h, targets)


def blobs(rng, n=10**5):
    centres = rng.uniform(0.1, 0.9, (20, 2))
    return (centres[rng.integers(20, size=n)] + 0.03 * rng.normal(size=(n, 2))).clip(0, 1)


def image(h, side=2048):
    x, rng = np.indices((side, side), float).reshape(2, -1).T, np.random.default_rng(0)
    y, kept = sines(x, rng)[1], rng.random(len(x)) > 0.2
    return Workload(x[kept], y[kept], h, image=np.where(kept, y, np.nan).reshape(side, side))


def on_points(peer, *settings):
    return lambda w: peer(w.x, w.y, w.h, w.targets, *settings)


def on_image(separable):
    return lambda w: peers.opencv(w.image, w.h, separable)


BINNED = {f"KDEpy, step h / {k}": on_points(peers.kdepy, k) for k in (16, 32, 64)}
BARNES = {
    f"fast-barnes-py, step h / {k}, {n} passes": on_points(peers.barnes, k, n)
    for k, n in ((32, 4), (64, 50))
}
KEOPS = {"PyKeOps": on_points(peers.keops)}
OPENCV = {"OpenCV sepFilter2D": on_image(True), "OpenCV filter2D": on_image(False)}
UNIT = np.linspace(0, 1, 1000)

# Each with its peers, and the least ratio that we hold ourselves to.
WORKLOADS = {
    "line": (lambda: scattered(lambda rng: rng.random((10**6, 1)), 0.005), BINNED | BARNES, 2),
    "clustered": (lambda: scattered(blobs, 0.02), BINNED | BARNES, 300),
    "gridding": (
        lambda: scattered(lambda rng: rng.random((10**5, 2)), 0.01, (UNIT, UNIT)),
        BINNED | BARNES,
        150,
    ),
    "volume": (lambda: scattered(lambda rng: rng.normal(size=(50_000, 3)), 0.25), KEOPS, 200),
    "eight inputs": (lambda: scattered(lambda rng: rng.normal(size=(20_000, 8)), 0.8), KEOPS, 4),
    "image, narrow": (lambda: image(3), OPENCV, 2),
    "image, wide": (lambda: image(25), OPENCV, 4),
}


def fastest_peer(workload, candidates, meter):
    """Among those within the tolerance, or else the most accurate. Each peer's settings come
    cheapest first, and its first one that is good enough ends its tries."""
    runs = []
    for name, peer in candidates.items():
        if not any(
            error <= TOL and earlier.split(",")[0] == name.split(",")[0]
            for error, _, earlier in runs
        ):
            time, values = timed(partial(peer, workload), 1.0)
            runs.append((np.nan_to_num(meter(values), nan=np.inf), time, name))
    return min(runs, key=lambda run: (max(run[0], TOL), run[1]))


def against_peers(wanted):
    for name, (make, candidates, target) in WORKLOADS.items():
        if wanted(name):
            workload = make()
            meter, (time, values) = workload.error_meter(), timed(workload.ours)
            error, peer_time, peer = fastest_peer(workload, candidates, meter)
            yield row(name, time, meter(values), peer, peer_time, error, target)
    if wanted("bandwidth choice"):
        x = (rng := np.random.default_rng(0)).random((10**5, 2))
        truth, y = sines(x, rng)
        time, result = timed(lambda: gapless.smooth(y, x, degree=0, tol=TOL))
        peer_time, values = timed(lambda: peers.fastlpr(x, y, 0))
        yield row(
            "bandwidth choice",
            time,
            rms(result.values - truth),
            "fastlpr",
            peer_time,
            rms(values - truth),
            10,
        )


def row(name, time, error, peer, peer_time, peer_error, target):
    return {
        "workload": name,
        "ours": seconds(time),
        "our error": f"{error:.3g}" if error > 1e-3 else f"{error:.0e}",
        "peer": peer,
        "its time": seconds(peer_time),
        "its error": f"{peer_error:.3g}" if peer_error > 1e-3 else f"{peer_error:.0e}",
        "ratio": Target(peer_time / time, at_least=target),
    }


def options(wanted):
    for name, (make, _, _) in WORKLOADS.items():
        if wanted(name):
            workload = make()
            base, default, linear = (
                timed(partial(workload.ours, *how), 1.0)[0]
                for how in ((0, TOL), (0, 1e-6), (1, TOL))
            )
            yield {
                "workload": name,
                "tol=1e-6 / 1e-4": Target(default / base, at_most=3),
                "degree 1 / 0": Target(
                    linear / base, at_most={1: 3, 2: 4, 3: 8}.get(workload.x.shape[1])
                ),
            }


def growth(wanted):
    shapes = {
        "line": (10**6, lambda n, rng: rng.random((n, 1)), 0.005),
        "clustered": (10**5, lambda n, rng: blobs(rng, n), 0.02),
        "volume": (50_000, lambda n, rng: rng.normal(size=(n, 3)), 0.25),
        "heavy tails": (10**5, lambda n, rng: rng.standard_cauchy((n, 2)), 0.1),
    }
    for name, (n, make, h) in shapes.items():
        if wanted(name):
            small, large = (scattered(partial(make, count), h).ours for count in (n, 10 * n))
            time, memory = timed(small, 1.0)[0], peak_bytes(small)
            yield {
                "workload": f"{name}, {n:,} samples",
                "time": seconds(time),
                "at 10 × the samples": Target(timed(large, 1.0)[0] / time, at_most=12),
                "memory": f"{memory / 2**20:.0f} MiB",
                "at 10 ×": Target(peak_bytes(large) / memory, at_most=12),
            }


def small_calls(wanted):
    x = (rng := np.random.default_rng(0)).random(100)
    y = sines(x[:, None], rng)[1]

    def obvious():
        weights = np.exp(-0.5 * ((x[:, None] - x) / 0.05) ** 2)
        return weights @ y / weights.sum(axis=1)

    calls = {
        "ksrmv": lambda: gapless.ksrmv(x, y, 0.05),
        "smooth, degree 0": lambda: gapless.smooth(y, x, bandwidth=0.05, degree=0),
        "smooth, degree 1": lambda: gapless.smooth(y, x, bandwidth=0.05),
    }
    for name, call in calls.items():
        if wanted(name):
            time, plain = timed(call)[0], timed(obvious)[0]
            yield {
                "call": name,
                "ours": seconds(time),
                "NumPy": seconds(plain),
                "difference": Target((time - plain) * 1e3, at_most=0.2, unit=" ms"),
            }


TABLES = {
    "kernel": ("Kernel regression against the peers, degree 0, tol=1e-4", against_peers),
    "kernel-options": ("What a tighter tolerance and a higher degree cost", options),
    "kernel-growth": ("How kernel regression's time and memory grow", growth),
    "kernel-small": ("Calls on 100 samples", small_calls),
}
