"""Straight edges of a cloud of draws: where it ends, and whether it ends abruptly."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError

CLOUD_SIZE = 4000
_FEWEST_DRAWS = 800


def representative_rows(weights: np.ndarray, size: int = CLOUD_SIZE) -> np.ndarray:
    """Rows in order, picked in proportion to their weights; heavy rows repeat."""
    cumulative = np.cumsum(weights)
    size = int(min(size, cumulative[-1] ** 2 / (weights @ weights) + 0.5))
    return np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])


def hull_faces(pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Faces ``pair @ normal <= offset`` of a 2-D cloud, longest first, scaled to unit variance."""
    centre, spread = pair.mean(axis=0), pair.std(axis=0)
    try:
        if not spread.min() > 0:
            raise np.linalg.LinAlgError
        whiten = np.linalg.inv(np.linalg.cholesky(np.corrcoef(pair.T))) / spread
        hull = ConvexHull((pair - centre) @ whiten.T)
    except (np.linalg.LinAlgError, QhullError):
        return np.empty((0, 2)), np.empty(0)
    lengths = np.linalg.norm(np.diff(hull.points[hull.simplices], axis=1)[:, 0], axis=1)
    equations = hull.equations[np.argsort(-lengths)]
    normals = equations[:, :2] @ whiten
    return normals, normals @ centre - equations[:, 2]


def stops_short(cloud: np.ndarray, column: int, support: tuple[float, float]) -> bool:
    """Whether one coordinate ends abruptly well inside its support."""
    for sign, bound in zip((-1, 1), support, strict=True):
        height = sign * cloud[:, column]
        edge = _abrupt_edge(height, np.delete(cloud, column, axis=1))
        if edge is not None and sign * bound - height.max() > np.ptp(height[edge]):
            return True
    return False


def stops_at_line(pair: np.ndarray) -> bool:
    """Whether a 2-D cloud ends abruptly at a line that is not a limit of either coordinate."""
    if len(pair) < _FEWEST_DRAWS:
        return False
    for normal in hull_faces(pair)[0][:3]:
        height = pair @ normal
        scaled = pair / pair.std(axis=0)
        edge = _abrupt_edge(height, scaled)
        if edge is None:
            continue
        middle = np.median(scaled[edge], axis=0)
        room = np.minimum(middle - scaled.min(axis=0), scaled.max(axis=0) - middle)
        if room.min() > 1.5 * np.ptp(height[edge]):
            return True
    return False


def _abrupt_edge(height: np.ndarray, across: np.ndarray) -> np.ndarray | None:
    """The highest rows, if the density stays high right up to the last of them."""
    if len(height) < _FEWEST_DRAWS or not height.std() > 0:
        return None
    count = max(80, len(height) // 40)
    edge = np.argpartition(-height, count)[:count]
    edge = edge[np.argsort(-height[edge])]
    depth = (height[edge[0]] - height[edge]) / height.std()
    dense = count / len(height) > 0.1 * depth[-1]
    # A tail thins out, and its outer quarter takes most of the depth; at a wall it takes a quarter.
    even = depth[count // 4] < 0.35 * depth[-1]
    # One excursion of a slow chain can look like a wall.
    revisited = len(np.unique(edge[: count // 4] * 100 // len(height))) > count // 7
    if not (dense and even and revisited):
        return None
    # The tip of a thin, curved ridge is abrupt too, but a wall is broad.
    centred = height - height.mean()
    along = across - np.outer(centred, centred @ across / (centred @ centred))
    return edge if (along[edge].std(axis=0) >= 0.4 * along.std(axis=0)).all() else None
