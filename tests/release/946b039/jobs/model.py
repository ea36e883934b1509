from solvers import ODE, Event


def decay(t, u, k=1.0, c=3.0):
    return [-k * u[0], c]


plain = ODE(decay, {"y": 1, "z": 0}, (0, 2))
job = {"problem": plain, "events": {"full": Event(lambda t, u: u[1] - 1.3, record=1)}}
