"""What a solve returns."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from solvers.errors import UnknownNameError
from solvers.validation import Array, unknown_name

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from solvers.events import EventLog


class Status(enum.IntEnum):
    """How a trajectory ended. The numbers are stored in results and never change."""

    SUCCESS = 0
    MAX_STEPS = 1
    STEP_TOO_SMALL = 2
    NOT_FINITE = 3
    BAD_PIVOT = 4
    INCONSISTENT = 5
    EVENTS_PILE_UP = 6
    STOPPED = 7

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.SUCCESS: "reached the end of the span",
    Status.MAX_STEPS: "reached the step limit: raise max_steps or loosen the tolerances",
    Status.STEP_TOO_SMALL: (
        "needed a step too small for the precision: the solution may blow up; if it does not, "
        "loosen the tolerances, use float64, or list the model's discontinuities in tstops"
    ),
    Status.NOT_FINITE: (
        "met NaN or infinity: check the inputs, guard roots, logarithms and divisions in the model, or reduce dt"
    ),
    Status.BAD_PIVOT: (
        "met a linear system that could not be solved reliably: use adaptive steps, a smaller dt or float64; "
        "a DAE must have index 1"
    ),
    Status.INCONSISTENT: "were off the algebraic equations: correct u0, or see that they have a solution after a jump",
    Status.EVENTS_PILE_UP: (
        "met one event again and again with no time between: end the span sooner, or add a terminal event for rest"
    ),
    Status.STOPPED: "were ended by a terminal event",
}


@dataclass(frozen=True, repr=False, eq=False)
class Solution:
    """An ensemble's saves and statuses.

    `u` is trajectories x saves x states, with NaN in the saves that a failed trajectory did not reach.
    `t` holds the save times, with a leading axis of trajectories where they differ between trajectories, and
    with NaN, as `u` has, where a trajectory has fewer saves than others.
    `summaries[name]` is an array with a leading axis of trajectories, or a statistic of the ensemble.
    `sensitivities[name]` is ∂u/∂name, with the axes of `u` and then those of that input. `summary_sensitivities` and
    `output_sensitivities` have such a mapping for each summary that has derivatives, and for each output.
    The other arrays have one entry per trajectory. All are NumPy arrays
    unless the solve had `on_device=True`, which leaves all but `t` and the statistics as the back end's own arrays.
    """

    t: Array
    u: Any
    status: Any
    n_accepted: Any
    n_rejected: Any
    states: tuple[str, ...]
    backend: str
    device: str
    method: str
    events: dict[str, EventLog] = field(default_factory=dict)
    summaries: dict[str, Any] = field(default_factory=dict)
    sensitivities: dict[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Array] = field(default_factory=dict)
    summary_sensitivities: dict[str, dict[str, Any]] = field(default_factory=dict)
    output_sensitivities: Mapping[str, dict[str, Array]] = field(default_factory=dict)

    __iter__ = None  # it has no items in order

    def __getitem__(self, name: str) -> Any:
        """A state or one of the problem's outputs: trajectories x saves. An output is computed now, on the host."""
        if not isinstance(name, str):
            raise TypeError(f"a solution is indexed by a state's or an output's name; index sol.u with {name!r}")
        if name in self.outputs:
            return self.outputs[name]
        if name not in self.states:
            raise UnknownNameError(unknown_name("solution", name, [*self.states, *self.outputs]))
        return self.u[..., self.states.index(name)]

    def __contains__(self, name: object) -> bool:
        return name in self.outputs or name in self.states

    @property
    def ok(self) -> Any:
        """Which trajectories reached the end of their span or a terminal event."""
        return succeeded(self.status)

    def to_pandas(self) -> pd.DataFrame:
        """One row per trajectory and save: `trajectory`, `t`, a column per state, and `status` by name."""
        import pandas as pd

        u, status = on_host(self.u), on_host(self.status)
        n, saves, _ = u.shape
        times = np.broadcast_to(self.t, (n, saves)).ravel()
        frame = pd.DataFrame(u.reshape(n * saves, -1), columns=list(self.states))
        names = pd.Categorical.from_codes(np.repeat(status, saves), pd.Index([code.name for code in Status]))
        added: list[tuple[int, str, Any]] = [
            (0, "trajectory", np.repeat(np.arange(n), saves)),
            (1, "t", times),
            (len(self.states) + 2, "status", names),
        ]
        for position, name, column in added:
            while name in frame:  # a state keeps its name
                name += "_"
            frame.insert(position, name, column)
        return frame[~np.isnan(times)].reset_index(drop=True) if np.isnan(self.t).any() else frame

    def to_xarray(self) -> xr.Dataset:
        """`u` over (trajectory, t, state), with the statuses and step counts.

        Where the save times differ between trajectories, the middle dimension is `save` and `t` is a coordinate.
        """
        import xarray as xr

        shared = self.t.ndim == 1
        return xr.Dataset(
            {
                "u": (("trajectory", "t" if shared else "save", "state"), on_host(self.u)),
                **{key: ("trajectory", on_host(getattr(self, key))) for key in ("status", "n_accepted", "n_rejected")},
            },
            coords={"t": self.t if shared else (("trajectory", "save"), self.t), "state": list(self.states)},
            attrs={"backend": self.backend, "device": self.device, "method": self.method},
        )

    def __repr__(self) -> str:
        n, saves, states = self.u.shape
        return (
            f"Solution({n} trajectories x {saves} saves x {states} states, {int(self.ok.sum())} ok, "
            f"{self.method} on {self.backend}/{self.device})"
        )


def succeeded(status: Any) -> Any:
    return (status == int(Status.SUCCESS)) | (status == int(Status.STOPPED))


def on_host(array: Any) -> Array:
    """Any back end's array as a NumPy array."""
    for transfer in ("cpu", "get"):
        if hasattr(array, transfer):
            return np.asarray(getattr(array, transfer)())
    return np.asarray(array)
