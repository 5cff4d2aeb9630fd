"""What several classifications of the same cells agree on. They are labels[member, cell]."""

import itertools

import numpy as np

_COMPARED_CELLS = 10_000


def similarities(labels: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Each pair's normalised mutual information, on cells drawn evenly by area."""
    from sklearn.metrics import normalized_mutual_info_score

    marks = (np.arange(_COMPARED_CELLS) + 0.5) / _COMPARED_CELLS * area.sum(dtype=float)
    drawn = labels[:, np.searchsorted(area.cumsum(dtype=float), marks)]
    found = np.eye(len(labels))
    for one, other in itertools.combinations(range(len(labels)), 2):
        score = normalized_mutual_info_score(drawn[one], drawn[other])
        found[one, other] = found[other, one] = score
    return found


def consensus(
    labels: np.ndarray, reference: np.ndarray, area: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the reference's class that most members back, and the share that do not.

    A member's class backs the reference's class that it lies in most, and any that lie mostly
    in it. So a member that only splits or merges classes disagrees nowhere.
    """
    classes, own = np.unique(reference, return_inverse=True)
    members = [np.unique(one, return_inverse=True)[1] for one in labels]
    backs = []
    for member in members:
        shared = np.zeros((member.max() + 1, len(classes)))
        np.add.at(shared, (member, own), area)
        backs.append((shared == shared.max(axis=0)) | (shared == shared.max(axis=1)[:, None]))
    winner, most = np.zeros_like(reference), np.zeros(len(reference))
    for index, name in enumerate(classes):
        votes = 0.5 * (own == index)  # the reference breaks ties
        for member, backed in zip(members, backs, strict=True):
            votes += backed[member, index]
        winner[votes > most] = name
        most = np.maximum(most, votes)
    return winner, 1 - np.floor(most) / len(labels)
