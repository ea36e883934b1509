"""A trace means what the Python means, or is refused: types, views, containers, caught errors and kept state."""

# ruff: noqa: E501

import textwrap

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from solvers import ODE, SolverWarning, TraceError, solve
from solvers.tracing.graph import ordered
from solvers.tracing.operations import Op
from tests.solvers.traces import assert_same, graph_of, script, value_of

POINTS = np.random.default_rng(0).uniform([0, -2, -2, -2, -2], [10, 2, 2, 2, 2], (16, 5))
POINTS[:2, 0], POINTS[0, 1] = (0, 9), 0
SURROUNDINGS = """
import bisect, cmath, contextlib, copy, dataclasses, itertools, math, numbers, random, types
import numpy as np, pandas as pd, scipy.sparse, scipy.special

rain = [3.0, 0, 1.5, 7, 2]
table = np.arange(40.0).reshape(10, 4) ** 1.5
W = table[:4] - 20
S = scipy.sparse.csr_array(np.triu(W))
frame = pd.DataFrame(table, columns=list("abcd"))
buffer = np.zeros(4)
half = buffer[:2]
calls, log, memo, last, given = 0, [], {}, None, set()
p = types.SimpleNamespace(table=table, rates={"rain": tuple(rain)}, on=False)
generator, places = np.random.default_rng(0), itertools.count()

class Constants:
    table = table

    @staticmethod
    def rate(x):
        return math.exp(x)

@dataclasses.dataclass
class Tank:
    area: float = 2.0

    @property
    def side(self):
        return math.sqrt(self.area)

    def flow(self, x):
        self.latest = math.tanh(x)
        return self.side * self.latest

    def __getitem__(self, x):
        return math.cos(x)

class Leaky(Tank):
    def flow(self, x):
        return super().flow(x) + super(Leaky, self).flow(-2 * x)

def ramp(x):
    if x < 0:
        return 0
    elif x < 1:
        return math.sqrt(x)
    return 1

def halves(x):
    if x < 5:
        return 1
    elif 5 <= x:
        return 2

class Bunch(dict):
    __getattr__ = dict.__getitem__

tank, bunch = Tank(), Bunch(table=table)
"""


def model(body):
    """A function of `t, u` with these lines, in a script of its own. The last line is what it returns."""
    *lines, result = textwrap.dedent(body).strip().split("\n")
    source = "def rhs(t, u):\n" + textwrap.indent("\n".join([*lines, f"return {result}"]), "    ")
    return script(SURROUNDINGS + source, {"__name__": __name__})["rhs"]


TYPES = [
    "r = np.zeros(1); r[:] = t > 6; r += t > 8\nr",
    "np.array([t > 2, t > 4], dtype=float) + np.array([t > 6, t > 8], float)",
    "np.array([t > 2, t > 4]) + np.array([t > 6, t > 8])",
    "np.cumsum(u > 0) + np.sum(u > 0) + (u > 0).sum(dtype=bool) + np.mean(u > 0) + np.add(u > 0, u > 1, dtype=int)",
    "n = np.zeros(4, int); n[:] = 3 * u; n[0] = t\nn",
    "n = np.array([0, 0]); n[0] = t; n //= 2\nn",
    "b = np.zeros(4, bool); b[:] = u; b[0] = t > 5; b += u > 1\n~b",
    "np.full_like(np.arange(4), t) + np.zeros_like(u, dtype=int) + np.full(4, t, int) + (3 * u).astype(int) / 2",
    "[(float(t) > 2) + (float(t) > 4), (t > 2) + (t > 4), (t > 2) + (float(t) > 4), ~int(t), -(math.sin(t) > 0)]",
    "[sum(u > 0), (t > 2) + True, round(t) // 2, round(t, 1), math.floor(t) % 3, int(t) ** -1 if t > 1 else 0]",
    "(u > 0).astype(np.uint8) - np.uint8(1)",
    "np.concatenate([u > 0, [2]]) + np.concatenate([u > 1, [1]]) + np.dot(u > 0, u > 1) + np.trace(np.diag(u > 0))",
    "[isinstance(t, float), isinstance(u, np.ndarray), type(u) is np.ndarray, type(t) is float, type(float(t)) is float]",
    "[isinstance(t, numbers.Real), np.isscalar(t), hasattr(t, '__len__'), isinstance(rain, list), type(rain) is list]",
    "[u.dtype == float, (u > 0).dtype == bool, np.iterable(t), isinstance(int(t), int), isinstance(p, dict)]",
    "[1 if (float(t) > 5) is True else 2, 1 if (t > 5) is True else 2]",
    "match float(t) > 5:\n case True: x = 1\n case _: x = 2\nx",
]
VIEWS = [
    "du = np.zeros(4); a, b = np.split(du, 2); a[:] = -t * u[0]; b += u[2:]\ndu",
    "du = np.zeros(4); np.flip(du)[0] = t; np.asarray(du)[1] = u[0]; np.atleast_1d(du)[2] = u[1]\ndu",
    "du = np.zeros((2, 2)); du.ravel()[0] = t; du.T.ravel()[1] = t; du.reshape(-1)[2] = u[0]; du.flat[3] = u[1]\ndu",
    "du = np.zeros((2, 2), order='F'); du.reshape(-1)[1] = t; du.T.reshape(-1)[2] = u[0]\ndu",
    "A = np.ones((4, 4)); d = A.diagonal(); np.einsum('ii->i', A)[:] = u; np.fill_diagonal(A[1:], t)\nd + A[1]",
    "du = np.zeros(4); np.dot(W, u, out=du)\ndu",
    "du = np.zeros((3, 4)); np.einsum('ij,j->i', W, u, out=du[0]); np.clip(u, 0, 1, du[1]); u.cumsum(out=du[2])\ndu",
    "du = np.ones(8); np.concatenate([u, u], out=du); np.multiply(du, t, du, where=du > 0)\ndu",
    "a = W[0].copy(); b = a; a *= u; c = W[1] * 1; d = c[:2]; c -= t\nnp.r_[b, d]",
    "a = np.array(1.0); b = a; a += t; c = np.zeros(()); c[...] = u[0]\n[b, c]",
    "a, b, c, d = u.copy(), np.array(u), u[[0, 1, 2, 3]], copy.deepcopy(u); u[:] = 0; e = a.flatten(); e += 1\na + b + c + d",
    "u[1:] += u[:-1]; u[::-1] = u; x = u[0]; u[0] = 5\nu + x",
    "buffer[:] = u; half[0] = t\nbuffer",
    "du = np.zeros(4); np.copyto(du, u, where=u > 0); np.put(du, [0], t); np.putmask(du, u > 1, 7); du[:1].fill(u[3])\ndu",
    "x = np.flip(u); y = np.outer(u, u)[::2, 1:]\nx.sum() + np.max(y, axis=0)[0] + np.cumsum(x)",
    "a = np.zeros(4, object); a[:] = u; a.conj()[0] = t\na.astype(float) * frame.a[:4] + u * frame.b[:4]",
    "u.shape = (2, 2); u.sort()\nu.T",
]
ARRAYS = [
    "np.sum(np.outer(u, u), 1, where=u > 0, initial=t) + np.std(u, ddof=1) + np.median(u) + np.ptp(u) + np.nansum(u)",
    "np.sort(u) + np.argmax(u) + u[np.argmin(u)] + np.argsort(u) + np.count_nonzero(u > 0) + np.maximum.accumulate(u)",
    "np.gradient(u, 0.1) + np.trapezoid(u) + np.convolve(u, [1, -2, 1], 'same') + np.average(u, weights=W[0])",
    "np.pad(u, 1, 'edge')[2:] + np.insert(u, 1, t)[1:] + np.delete(np.repeat(u, 2), [0, 2, 3, 4]) + np.kron(u[:2], u[2:])",
    "np.linspace(t, u[0], 4) + np.sinc(u) + np.nan_to_num(np.log(u), neginf=0) + np.isclose(u, 0) + np.divmod(u, 0.7)[1]",
    "np.linalg.det(W + np.diag(u)) + np.linalg.matrix_power(np.diag(u), 2)[1] + np.tensordot(u, W, 1) + np.triu(W * u)[1]",
    "A = np.matrix(W); x = np.matrix(u).T\nnp.asarray(A * x + (x.T * A * x)[0, 0] + (A + np.diag(u)).I[:, 0]).ravel()",
    "np.vectorize(lambda x: x if x > 0 else 0.5)(u) + np.poly1d([1, 2])(u) + np.polynomial.Polynomial([1, 2, 3])(t)",
    "S @ u + S.dot(u) + u @ S + S.T @ u + scipy.sparse.csr_matrix(S) * u + (S @ np.outer(u, u))[0] + (2 * S) @ u",
    "t * S @ u + (S / (1 + t) - scipy.sparse.diags(u) + S @ S).dot(u) + (S @ (t * S)) @ u",
    "du = np.ones(4); np.add.at(du, [0, 0, 2, 3], u); np.maximum.at(du, [1, 1], u[:2])\ndu + np.bincount([0, 3, 3, 1], u)",
    "np.piecewise(u, [u < 0, u > 1], [lambda x: -x, 5, np.sin]) + np.piecewise(t, [t < 3, t < 2], [1, lambda x: x * u[0]])",
    "u[u > 0] *= 2; u[u < 0] = t\nu + u[u > 1].sum()",
    "np.fromiter((x * t for x in u), float) + np.apply_along_axis(lambda x: x @ u, 0, W) + np.array(u.tolist() * 2)[2:6]",
    "print('%.3f %d' % (t, t), f'{t:.3f}', u)\nu * (frame['a'][:4] * t).sum() + frame.loc[1, 'b']",
]
TABLES = [
    "[rain[int(t / 2)], rain[-1 - int(t) // 2], p.rates['rain'][min(int(t), 4)], rain[float(t) > 5], (rain + [t])[5]]",
    "table[int(t)] + table[int(t), 1] + table[:4, int(t) % 4] + p.table[int(t)][2] + Constants.table[int(t), ..., 0]",
    "table[(u + 3).astype(int), [0, 1, 2, 3]] + u[int(t) % 4] + np.take(rain, int(t), mode='clip')",
    "frame['a'].values[int(t)] + frame.b.to_numpy()[math.floor(t)] + frame['c'].iloc[int(t)] + frame['d'][int(t)]",
    "doses, rates = [1, 2.5, u[0], 0, 4], {0: u, 1: -u}\ndoses[int(t / 2)] * rates[int(t > 5)]",
    "[[1, 2], [3, 4]][int(t > 2)][int(t > 7)] + (np.sin, np.cos)[int(t > 4)](u)",
    "doses = {1: 5.0, 9: u[0]}\n[doses.get(int(t), 0), int(t) in {0, 9}, doses[int(t)] if int(t) in doses else 2, t not in doses]",
    "i = int(t)\nif i >= len(rain): i = len(rain) - 1\nrain[i]",
    "du = np.zeros(5); du[int(t / 2)] = u[0]; du[int(t > 5)] += 1\ndu",
    "[np.searchsorted([0, 2, 9, 9], t), np.searchsorted([0, 2, 9, 9], t, 'right'), bisect.bisect([1, 5], t)]",
    "np.digitize(u, [-1, 0, 1]) + np.digitize(u, [1, 0, -1], right=True) + table[np.searchsorted(table[:, 0], t) - 1]",
    "np.interp(u, [5, 0.5, 1], rain[:3], period=3) + np.interp(t, [1], [2]) + np.interp(t, [0, 9, 9, 10], u)",
]
ERRORS = [
    "try: x = rain[int(t)]\nexcept Exception: x = -1\nx",
    "try: x = table[int(2 * t), 1]\nexcept IndexError: x = table[-1, 1]\nx",
    "try: x = 1 / float(u[0]) + 1 % int(t)\nexcept ZeroDivisionError: x = 7\nx",
    "try: x = math.sqrt(u[1]) + math.log(u[0]) + math.acos(u[2])\nexcept ValueError: x = 7\nx",
    "try: x = 1 / (1 + math.exp(100 * t))\nexcept OverflowError: x = 7\nx",
    "try: x = 1 / (10.0 ** float(40 * t))\nexcept OverflowError: x = 7\nx",
    "x = 7\nwith contextlib.suppress(ValueError): x = math.sqrt(u[1])\nx",
    "try: x = np.linalg.solve(np.diag(u), u)\nexcept np.linalg.LinAlgError: x = 7 + u\nx",
    "try: n = len(t)\nexcept TypeError: n = 1\nn * u",
]
MANY_CHOICES = [
    "x = np.outer(u, u - t / 9).ravel()\nfor i in range(16):\n if x[i] < 0: x[i] = 0\n elif x[i] > 1 and not t < 3: x[i] /= 2\nx",
    "[ramp(x) + (x if x > t - 5 else 0) for x in np.outer(u, u).ravel()]",
    "x = 0\nfor start in range(30):\n if start <= t < start + 0.5: x += rain[int(t)] if t < 5 else 1\nx",
    "sum(math.exp(start - t) for start in np.arange(0, 10, 0.3) if t >= start)",
    "x = np.outer(u, u).ravel(); m = x > 0.5; x[m] = np.sqrt(x[m]) + np.arange(16)[m]; x[~m] *= t\nx + x[m].sum()",
    "ts = np.arange(0, 10, 0.5); past = np.where(ts <= t)[0]\n[ts[past[-1]], len(past), max(ts[past]), np.mean(ts[ts <= t])]",
    "n = 1\nfor x in u:\n if x > 0: n += 1\nsum(range(n))",
    "if t < 2: x = 1\nelif t >= 2 and t < 5: x = 2\nelif t >= 5: x = 3\nx * halves(t)",
]
HARMLESS_STATE = [
    "global calls\ncalls += 1\nif calls % 100 == 0: print('%d' % calls)\nu",
    "log.append(u.copy()); memo['t'] = t\nu",
    "global last\nif last is None: last = np.linalg.inv(W + np.eye(4))\nlast @ u",
    "[tank.flow(t), tank[t], Constants.rate(t), *dataclasses.astuple(tank), isinstance(tank, Tank)]",
    "[Leaky(t).flow(u[0]), type(Leaky()) is Leaky, isinstance(Leaky(), Tank)]",
    "match tank:\n case Tank(area): x = area\nx * bunch.table[int(t)] + bunch['table'][0]",
    "def half(x: np.ndarray[tuple, np.dtype[np.float64]], k: float | None = None): return x / 2\nhalf(u)",
    "np.random.default_rng(1).normal(size=4) * u",
]
COMPLEX = [
    "z = u[:2] + 1j * u[2:]\n-1j * (W[:2, :2] + 2j) @ z + z.conj() * abs(z) ** 2 - z / (t + z[::-1]) + z.real * z.imag",
    "z = u[:2] + 1j * u[2:]\nnp.exp(z) + np.sqrt(z) + np.log(z) + z**3 + z**-2 + z**0.3 + 2**z + np.angle(z)",
    "z = u[:2] + 1j * u[2:]\nnp.sin(z) + np.cos(z) + np.tan(z) + np.tanh(z) + np.where(u[:2] > 0, z, 1) + z.prod()",
    "z = u.view(complex); H = np.array([[t, 1j], [-1j, 0]]); rho = np.outer(z, z.conj())\n(H @ rho - rho @ H).view(float)",
    "z = complex(u[1], t)\n[cmath.exp(z), cmath.phase(z), z.conjugate(), cmath.sqrt(u[1]), abs(z), cmath.rect(t, u[0])]",
    "z = np.zeros(4, complex); z[0] = t; z[1:] += 1j * u[1:]; z.imag = z.imag * 2\nz + np.vdot(z, z) + np.linalg.norm(z)",
    "z = np.exp(1j * u)\nnp.mean(z) + np.linalg.solve(W + np.diag(z), z) + S @ z + np.fft.ifft(np.fft.fft(u) * z)",
]


@pytest.mark.parametrize("body", [*TYPES, *VIEWS, *ARRAYS, *TABLES, *ERRORS, *MANY_CHOICES, *HARMLESS_STATE, *COMPLEX])
def test_the_graph_gives_what_python_gives(body):
    assert_same(model(body), POINTS, rtol=1e-9)


def test_an_index_out_of_range_fails_even_if_only_compared():
    node = graph_of(model("1 if rain[int(t)] > 2 else 0"), 1)
    assert_allclose([value_of(node, t, [0])[0] for t in (-6, -5, 4.9, 5, np.nan)], [np.nan, 1, 0, np.nan, np.nan])


def test_a_handler_that_cannot_apply_leaves_the_graph_alone():
    guarded = model("try: x = math.sqrt(t) / float(u[0])\nexcept KeyError: x = 0\nx")
    assert graph_of(guarded, 1) is graph_of(model("math.sqrt(t) / float(u[0])"), 1)


@pytest.mark.parametrize(
    "body",
    ["np.maximum(t, 0)", "np.clip(t, 0, 1)", "np.sign(t)", "np.interp(t, [0, 1], [2, 2])", "max(t, 0)", "t // 2"],
)
def test_nan_passes_as_in_python(body):
    assert np.isnan(value_of(graph_of(model(body), 1), np.nan, [0]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("try: x = scipy.special.zeta(t)\nexcept Exception: x = 0\nx * u", "line.*zeta is not supported"),
        ("try: x = len(range(int(t)))\nexcept: x = 0\nx * u", "cannot be a count"),
        ("with np.errstate(all='raise'):\n try: u = 1 / u\n except FloatingPointError: pass\nu", "cannot be caught"),
        ("0 * np.random.randn() * u", "random numbers.*SDE"),
        ("u * (1 if t < 1e9 else random.gauss(0, 1))", "random numbers"),
        ("0 * generator.normal() * u", "random numbers"),
        ("global calls\ncalls += 1\nu * (calls > 1e6)", "keeps `calls` between calls"),
        ("global last\nx = u if last is None else last; last = u.copy()\nx", "keeps `last` between calls"),
        ("if t > 1e9: p.on = True\nu * p.on", "keeps `p.on` between calls"),
        ("log.append(t)\nu * (len(log) > 1e6)", "keeps the list `log`"),
        ("x = memo.get('t', 0); memo['t'] = t\nx * u", r"keeps `memo\['t'\]`"),
        ("half[:] += 1e-30 * t\nu * buffer[0]", "keeps `half`"),
        ("if t > 1e9: given.add(1)\nu * len(given)", "keeps the set `given`"),
        ("u * (next(places) > 1e6)", "iterator `places`"),
        ("np.nan_to_num(u, copy=False)", "copy"),
        ("np.take(u, [0]) + np.var(u, mean=np.ones(1))", "var is not supported in this form.*mean"),
        ("z = u * 1j; x = z.imag; z += 1j\nx", "such a view shows"),
        ("x = table[int(t)]; x += 1\nx[0]", "read-only"),
        ("u * table[: int(t), 0].sum()", "slice's ends must be constant"),
        ("if t < 2: x = 1\nelif t > 3: x = 2\nx * u", "line.*'x'"),
        ("import scipy.integrate\nscipy.integrate.quad(lambda s: s * t, 0, 1)[0]", "quad iterates.*fixed rule"),
        ("[u[0], u]", "side by side.*np.hstack"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(TraceError, match=message):
        solve(ODE(model(body), [1], (0, 1)))


def test_tracing_leaves_the_surroundings_alone():
    function = model("global calls\ncalls += 1; log.append(t); buffer[0] = t; p.on = t\nu")
    graph_of(function, 1)
    scope = function.__globals__
    assert (scope["calls"], scope["log"], scope["buffer"][0], scope["p"].on) == (0, [], 0, False)


def test_frameworks_are_refused_with_a_rewrite():
    jnp, torch = pytest.importorskip("jax.numpy"), pytest.importorskip("torch")
    layer = torch.nn.Linear(1, 1)
    for function, message in [
        (lambda t, u: jnp.sin(u), "import numpy as jnp"),
        (lambda t, u: torch.sin(u), "torch's sin.*NumPy's function"),
        (lambda t, u: layer(u), "write its layers with NumPy"),
    ]:
        with pytest.raises(TraceError, match=message):
            solve(ODE(function, [1], (0, 1)))


def test_a_sparse_product_stays_sparse():
    size = 20_000
    matrix = scipy.sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(size, size))
    node = graph_of(lambda t, u: matrix @ u + np.bincount(np.arange(size) // 2, u, size), size)
    assert sum(part.size for part in ordered([node])) < 12 * size
    assert [part.op for part in ordered([node])].count(Op.SPARSE_MATVEC) == 2


def stored(t, u):
    r = np.zeros(1)
    r[:] = t > 6
    r += t > 8
    return r


def through_a_view(t, u, k=1.0):
    du = np.zeros(2)
    a, _ = np.split(du, 2)
    a[:] = -k * u[0]
    return du


def rained_on(t, u, rain=(3.0, 0.0, 1.5)):
    try:
        return rain[int(t)]
    except Exception:
        return 0


def test_solves_of_such_models():
    settings = {"backend": "numba", "device": "cpu", "rtol": 1e-9, "atol": 1e-9}
    assert_allclose(solve(ODE(stored, [0], (0, 10)), tstops=[6, 8], **settings).u, 6)
    k = np.array([0.0, 1, 2])
    assert_allclose(solve(ODE(through_a_view, [1, 1], (0, 1)), params={"k": k}, **settings).u[:, 0, 0], np.exp(-k))
    assert_allclose(solve(ODE(rained_on, [0], (0, 5)), tstops=[1, 2, 3], **settings).u, 4.5)


def test_a_swept_index_out_of_range_fails_only_its_trajectory(target):
    problem = ODE(lambda t, u, i=0, rates=(1.0, 2.0): rates[i] + u[i] - u, [3, 3], (0, 1))
    with pytest.warns(SolverWarning):
        sol = solve(problem, params={"i": np.array([0, 1, -1, 2])}, method="euler", dt=1, **target)
    assert sol.ok.tolist() == [True, True, True, False]
    assert_allclose(sol.u[:3, 0, 0], [4, 5, 5])
