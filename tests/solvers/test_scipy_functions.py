"""SciPy's interpolants, special functions and distributions inside a model. SciPy itself is the oracle."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, ndimage, signal, special, stats

from solvers import ODE, TraceError, solve
from tests.solvers.traces import assert_same, assert_same_slope, graph_of, value_of

X = np.array([0, 0.7, 1, 2.5, 3, 4.2, 5, 6])
Y = np.array([1, 3, -2, 0.5, 0.5, 4, 2, 1])
ROWS = np.stack([Y, Y**2])
INSIDE = np.linspace(0.013, 5.99, 23)
EVERYWHERE = [-1.3, *INSIDE, *X, 0.35, 2.75, 7.9]  # with the knots, and two points halfway between knots
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", "cubic", 5]


def at(times, *state):
    return [(t, *(state or [0])) for t in times]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fill", [np.nan, 0.25, (-1, 9), "extrapolate"])
def test_interp1d(kind, fill):
    curve = interpolate.interp1d(X, Y, kind, bounds_error=False, fill_value=fill)
    assert_same(lambda t, u: curve(t), at(EVERYWHERE), atol=1e-11)

    def of_traced_values(t, u):
        return interpolate.interp1d(X[::-1], u, kind, bounds_error=False, fill_value=fill)(t)

    assert_same(of_traced_values, at(EVERYWHERE, *Y), atol=1e-11)


def test_interp1d_outside_its_bounds_fails_or_is_caught():
    curve = interpolate.interp1d(X, Y)

    def guarded(t, u):
        try:
            return curve(t)
        except ValueError:
            return 0

    assert_same(guarded, at(EVERYWHERE))
    node = graph_of(lambda t, u: max(0, curve(t)), 1)
    assert_allclose([value_of(node, t, [0])[0] for t in (-0.1, 0, 6 + 1e-15, 6.1)], [np.nan, 1, 1, np.nan])


CUBIC = interpolate.CubicSpline(X, Y)
TCK = interpolate.splrep(X, Y, s=1)
CURVES = [
    CUBIC,
    CUBIC.derivative(),
    CUBIC.antiderivative(),
    lambda t: CUBIC(t, 2) + CUBIC(t, nu=4) + CUBIC.derivative()(t),
    lambda t: CUBIC(t, extrapolate=False),
    lambda t: [CUBIC.integrate(t / 2, t), interpolate.UnivariateSpline(X, Y, s=1).integral(1, t)],
    lambda t: interpolate.pchip_interpolate(X, Y, t, der=1),
    interpolate.CubicSpline(X, Y, bc_type="periodic"),
    interpolate.CubicSpline(X, ROWS, axis=1, bc_type="natural"),
    interpolate.CubicSpline(X, Y + 1j * X),
    interpolate.PchipInterpolator(X, Y),
    interpolate.Akima1DInterpolator(X, Y),
    interpolate.CubicHermiteSpline(X, Y, -Y),
    interpolate.PPoly(ROWS[:, 1:], X),
    interpolate.BPoly(ROWS[:, 1:], X),
    interpolate.make_interp_spline(X, ROWS.T, k=5),
    interpolate.BSpline(X, Y[:5], 2, extrapolate="periodic"),
    interpolate.make_smoothing_spline(X, Y, lam=0.1),
    interpolate.InterpolatedUnivariateSpline(X, Y).derivative(),
    interpolate.LSQUnivariateSpline(X, Y, [2.0], k=2),
    *(interpolate.UnivariateSpline(X, Y, s=0.5, ext=ext) for ext in (0, 1, "const")),
    *(lambda t, ext=ext: interpolate.splev(t, TCK, der=1, ext=ext) for ext in (0, 1, 3)),
    interpolate.interp1d(X, ROWS, "cubic", bounds_error=False, fill_value=(ROWS[:, 0], ROWS[:, -1])),
    lambda t: interpolate.interp1d(X, ROWS, bounds_error=False, fill_value=0)([t, t / 2, 1]),
    lambda t: interpolate.PchipInterpolator(X, ROWS, axis=1)(np.array([[t, 1], [2, t / 2], [0, 0]])),
    lambda t: interpolate.RegularGridInterpolator(([0, 9], X), ROWS, bounds_error=False, fill_value=3)((t / 2, t)),
    lambda t: interpolate.CubicSpline(X, t * Y, bc_type="clamped")(t),
    lambda t: interpolate.interp1d(X * (2 + np.sin(t)), t * Y, bounds_error=False, fill_value=(t, 0))(t),
]


@pytest.mark.parametrize("curve", CURVES)
def test_curves_and_their_slopes(curve):
    assert_same(lambda t, u: curve(t), at(EVERYWHERE), atol=1e-10)
    assert_same_slope(curve, INSIDE[::4], atol=1e-6)


POSITIVE = [1e-7, 0.03, 0.5, 1.2, 2.7, 7.99, 8.01, 33.3, 160.5]
REALS = [-30.2, -4.5, -0.9, -1e-3, 1e-9, 0.11, 0.6, 3.9, 4.1, 25.5]
SHARES = [1e-200, 1e-9, 0.02, 0.3, 0.49, 0.6, 0.93, 1 - 1e-9]
FUNCTIONS = {
    **dict.fromkeys((special.gamma, special.gammaln, special.digamma, special.rgamma, math.lgamma), POSITIVE + REALS),
    **dict.fromkeys((math.gamma, special.erf, special.erfc, special.ndtr, special.log_ndtr, special.exprel), REALS),
    **dict.fromkeys((special.expit, special.log_expit, special.cosm1, special.exp10, special.gammasgn), REALS),
    **dict.fromkeys((special.logit, special.ndtri, special.erfinv, special.erfcinv, special.entr), SHARES),
    special.erfcx: REALS[1:] + POSITIVE,
    special.factorial: POSITIVE,
    lambda x: special.lambertw(x - 0.36).real: [*POSITIVE, 1e30],
    lambda x: [special.beta(x, 2.5), special.betaln(3, x), special.binom(x + 3, 2), special.poch(x, 1.5)]: POSITIVE[
        :-1
    ],
    lambda x: [special.xlogy(x, 2), special.xlogy(0 * x, 0), special.xlog1py(2, x), special.boxcox(x, 0.3)]: POSITIVE,
    lambda x: [f(a, x) for f in (special.gammainc, special.gammaincc) for a in (0.2, 3, 49)]: [
        *POSITIVE,
        4.3,
        52.9,
        53.1,
    ],
    lambda x: [special.logsumexp([x, 900, -x]), *special.softmax([x, 1]), *special.log_softmax([x, 1])]: REALS,
    lambda x: [signal.square(x), signal.square(3 * x, 0.2), *(signal.sawtooth(x, w) for w in (0, 0.3, 1))]: REALS,
}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_special_functions_and_their_slopes(function):
    points = FUNCTIONS[function]
    assert_same(lambda t, u: function(t), at(points), rtol=3e-13, atol=4e-15)
    assert_same_slope(function, [x for x in points if 0.01 < abs(x) < 40 and abs(x - 1) > 0.01], 1e-6, 1e-5, 1e-6)


def test_special_functions_at_their_edges():
    assert_same(lambda t, u: [special.gamma(t), special.gammaln(t), special.exprel(t)], at([0, -2, 1, 2, 200, np.nan]))
    assert_same(lambda t, u: [special.ndtri(t), special.logit(t), special.erfinv(t)], at([0, 0.5, 1, 2, np.nan]))


SHAPES = {"norm": (), "expon": (), "uniform": (), "logistic": (), "cauchy": (), "laplace": (), "rayleigh": ()}
SHAPES |= {"lognorm": (0.7,), "gamma": (2.5,), "erlang": (3,), "chi2": (4,), "weibull_min": (1.5,), "gompertz": (0.1,)}


@pytest.mark.parametrize("name", SHAPES)
def test_distributions(name):
    family, shapes = getattr(stats, name), SHAPES[name]
    frozen = family(*shapes, loc=0.5, scale=2)

    def values(t, u):
        moved = family(*shapes, u[0])
        return [
            frozen.pdf(t),
            frozen.cdf(t),
            frozen.sf(t),
            frozen.logpdf(t),
            family.pdf(t, *shapes, scale=u[0]),
            moved.cdf(2),
        ]

    assert_same(values, at([-1, 0.5, 0.8, 2.4, 9], 1.5) + at([1], -1))
    assert_same_slope(lambda t: [frozen.pdf(t), frozen.cdf(t)], [0.8, 2.4, 9])


def test_densities_whose_integrals_are_not_supported():
    assert_same(lambda t, u: [stats.beta.pdf(t, 2, u[0]), stats.t.pdf(t, 4)], at([-1, 0.2, 0.9, 3], 3.5))
    with pytest.raises(TraceError, match=r"beta\.cdf is not supported.*np\.interp"):
        solve(ODE(lambda t, u: stats.beta.cdf(u, 2, 3), [0.5], (0, 1)))


def test_linear_filters_and_linear_algebra():
    def rhs(t, u):
        square = u.reshape(2, 2)
        filtered = ndimage.laplace(square, mode="constant", cval=1) + signal.convolve2d(square, ROWS, "same")
        return filtered + linalg.solve(square, [1, t]) + integrate.simpson(u, dx=0.1) + linalg.det(square)

    assert_same(rhs, at([0.3], 1, 2, -3, 0.5))


@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 2e-5), ("float64", 1e-13)])
def test_on_every_back_end(target, dtype, rounding):
    steps = interpolate.interp1d(X, Y, "previous")

    def values(x, curves):
        return [
            curves["cubic"](x),
            steps(x),
            Y[int(x)],
            special.gamma(x - 2),
            stats.norm.cdf(x),
            abs(np.exp(1j * x) + 2),
        ]

    problem = ODE(
        lambda t, u, x, curves: values(x, curves), np.zeros(6), (0, 1), {"x": 1.5, "curves": {"cubic": CUBIC}}
    )
    points = np.array([0.25, 2.75, 5.5])
    sol = solve(problem, params={"x": points}, method="euler", dt=1, dtype=dtype, **target)
    assert_allclose(sol.u[:, 0], np.array([values(x, {"cubic": CUBIC}) for x in points]), rtol=rounding)
