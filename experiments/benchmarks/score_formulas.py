"""The model scores in float64 NumPy, from their formulas: the peers of the benchmark and the tests."""

import numpy as np


def _targets(labels):
    return (np.asarray(labels)[:, None] == np.unique(labels)).astype(np.float64)


def _unit(features):
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    return features / np.where(lengths > 0, lengths, 1)


def knn_accuracy(features, labels):
    unit = _unit(features.astype(np.float64))
    similarity = unit @ unit.T
    np.fill_diagonal(similarity, -np.inf)
    return np.mean(labels[similarity.argmax(1)] == labels)


def logme(features, labels):
    f, y = features.astype(np.float64), _targets(labels)
    n, d = f.shape
    s, v = np.linalg.eigh(f.T @ f)
    s, projected, sizes = np.maximum(s, 0)[:, None], v.T @ (f.T @ y), y.sum(0)
    a, b = np.ones((2, y.shape[1]))
    for _ in range(1000):
        m = b * projected / (a + b * s)
        length, error = (m**2).sum(0), sizes - (2 * m * projected - s * m**2).sum(0)
        evidence = d * np.log(a) + n * np.log(b) - np.log(a + b * s).sum(0) - b * error - a * length
        g = (b * s / (a + b * s)).sum(0)
        before, a, b = a / b, np.minimum(g / length, 1e30), np.minimum((n - g) / np.abs(error), 1e10)
        if np.allclose(a / b, before, rtol=1e-5, atol=0):
            break
    return np.mean(evidence / n - np.log(2 * np.pi)) / 2


def h_score(features, labels):
    f, y = features - features.mean(0, dtype=np.float64), _targets(labels)
    n, d = f.shape
    covariance = f.T @ f / n
    sphere = np.trace(covariance) / d * np.eye(d)
    variance = (np.mean(np.sum(f**2, 1) ** 2) - np.sum(covariance**2)) / n
    a = min(variance / np.sum((covariance - sphere) ** 2), 1)
    means = y.T @ f / y.sum(0)[:, None]
    solved = np.linalg.solve((1 - a) * covariance + a * sphere, means.T)
    return (1 - a) * np.sum(y.mean(0) * solved * means.T)


def transrate(features, labels):
    def rate(f):
        scatter = f.T @ f if len(f) > f.shape[1] else f @ f.T
        return np.linalg.slogdet(np.eye(len(scatter)) + scatter / (len(f) * 1e-4))[1] / 2

    unit = _unit(features - features.mean(0, dtype=np.float64))
    return rate(unit) - sum(np.mean(labels == c) * rate(unit[labels == c]) for c in np.unique(labels))


def leep(probabilities, labels):
    t, y = probabilities.astype(np.float64), _targets(labels)
    t = t[:, t.sum(0) > 0]
    return np.mean(np.log(np.sum(y * (t @ (t.T @ y / t.sum(0)[:, None])), 1)))


def nce(probabilities, labels):
    codes = np.unique(labels, return_inverse=True)[1]
    joint = np.zeros((probabilities.shape[1], codes.max() + 1))
    np.add.at(joint, (probabilities.argmax(1), codes), 1 / len(labels))
    z, y = np.nonzero(joint)
    return np.sum(joint[z, y] * np.log(joint[z, y] / joint.sum(1)[z]))
