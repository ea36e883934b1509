import numpy as np
from numpy.testing import assert_allclose

from tests.sbml.support import compartment, constant, event, reaction, run, species, variable


def test_through_a_cascade_and_a_delay(load):
    problem = load(
        compartment("cell", 2),
        species("A", initialConcentration=0),
        *(variable("k", 0), variable("doses", 0), constant("period", 1), constant("lag", 0.25)),
        reaction("J", {"A": 1}, {}, "cell * k * A"),
        event("dose", "time >= period * (doses + 1) && doses < 3", {"A": "A + 1", "doses": "doses + 1"}),
        event("clear", "A > 2.5", {"k": "A / 3"}, delay="lag"),
        max_pending=1,
    )
    found = run(problem, [5], sensitivities=["period", "lag"]).output_sensitivities["[A]"]
    level = 3 * np.exp(3 * 1 + 0.25 - 5)
    assert_allclose([found["period"].item(), found["lag"].item()], [3 * level, level], 1e-7)
