"""The Lorenz inverse problem in DeepXDE, with the settings of its documentation.

Given the observations' CSV, it prints sigma, rho and beta as JSON, last.
"""

import json
import os
import sys

import numpy as np

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
times, seen = table[:, :1], table[:, 1:]
dde.config.set_random_seed(0)
unknowns = sigma, rho, beta = [dde.Variable(1.0) for _ in range(3)]


def residuals(t, states):
    x, y, z = states.split(1, dim=1)
    wanted = sigma * (y - x), x * (rho - z) - y, x * y - beta * z
    return [dde.grad.jacobian(states, t, i=i) - slope for i, slope in enumerate(wanted)]


def constant(value):
    return lambda _: value


span = dde.geometry.TimeDomain(0, 3)
conditions = [
    dde.icbc.IC(span, constant(value), lambda _, at_start: at_start, component=i)
    for i, value in enumerate((-8, 7, 27))
]
conditions += [dde.icbc.PointSetBC(times, seen[:, [i]], component=i) for i in range(3)]
data = dde.data.PDE(span, residuals, conditions, num_domain=400, num_boundary=2, anchors=times)
model = dde.Model(data, dde.nn.FNN([1, 40, 40, 40, 3], "tanh", "Glorot uniform"))
model.compile("adam", lr=0.001, external_trainable_variables=unknowns)
model.train(iterations=20_000)
model.compile("L-BFGS", external_trainable_variables=unknowns)
model.train()
print(json.dumps([unknown.item() for unknown in unknowns]))
