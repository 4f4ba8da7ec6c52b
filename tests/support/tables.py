"""Small real data."""

from sklearn.datasets import load_wine
from sklearn.preprocessing import minmax_scale


def wine():
    x, y = load_wine(return_X_y=True)
    return minmax_scale(x[::2, [0, 6, 9, 12]], (0, 0.5)), y[::2]
