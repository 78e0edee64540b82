"""Tests for unstated, straight cuts in a prior, at which a sample of draws ends abruptly.

Such an edge is called a wall. The draws are equally weighted, and have the shape (draw, coordinate).
"""

import numpy as np
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, QhullError

from bmc_pymc.numerics.diagnostics import resample

_MIN_DRAWS = 800
_COMPASS = np.array([(1.0, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])
"""Eight directions, anticlockwise."""


def representative_rows(weights: np.ndarray, size: int = 4000) -> np.ndarray:
    """Return at most ``size`` rows that stand for weighted draws, and no more than their effective size."""
    return resample(weights, int(min(size, weights.sum() ** 2 / (weights @ weights) + 0.5)))


def hull_faces(pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the faces ``pair @ normal <= offset`` of the convex hull of 2-D draws, nearest first.

    Each normal is scaled so that ``pair @ normal`` has unit variance.
    """
    columns = np.ascontiguousarray(pair.T)
    centre, spread = columns.mean(axis=1), columns.std(axis=1)
    try:
        if not spread.min() > 0:
            raise np.linalg.LinAlgError
        whiten = np.linalg.inv(np.linalg.cholesky(np.corrcoef(columns))) / spread
        hull = _hull(whiten @ (columns - centre[:, None]))
    except (np.linalg.LinAlgError, QhullError):
        return np.empty((0, 2)), np.empty(0)
    equations = hull.equations[np.argsort(-hull.equations[:, 2])]
    normals = equations[:, :2] @ whiten
    return normals, normals @ centre - equations[:, 2]


def _hull(columns: np.ndarray) -> ConvexHull:
    """Return the hull of whitened 2-D draws, without handing Qhull the many that lie deep inside it."""
    corners = columns[:, (_COMPASS @ columns).argmax(axis=1)]
    (x, y), (dx, dy) = corners, np.roll(corners, -1, axis=1) - corners
    lengths = np.hypot(dx, dy)
    # The hull holds the polygon of these extreme draws, and so the largest centred circle inside that.
    radius = ((x * dy - y * dx)[lengths > 0] / lengths[lengths > 0]).min()
    return ConvexHull(columns[:, np.linalg.norm(columns, axis=0) >= 0.999 * radius].T)


def stops_short(points: np.ndarray, column: int, support: tuple[float, float]) -> bool:
    """Return whether one coordinate ends abruptly, well inside its support."""
    for sign, bound in zip((-1, 1), support, strict=True):
        height = sign * points[:, column]
        edge = _abrupt_edge(height, np.delete(points, column, axis=1))
        if edge is not None and sign * bound - height.max() > np.ptp(height[edge]):
            return True
    return False


def stops_at_line(pair: np.ndarray) -> bool:
    """Return whether 2-D draws end abruptly at a line that is not a limit of either coordinate."""
    return len(pair) >= _MIN_DRAWS and any(_is_wall(pair, normal) for normal in hull_faces(pair)[0][:2])


def oblique_wall(points: np.ndarray) -> list[int]:
    """Return the coordinates that a wall crosses, if there is one that crosses three or more."""
    ndim = points.shape[1]
    if ndim < 3 or len(points) < max(_MIN_DRAWS, 100 * ndim) or (face := nearest_face(points)) is None:
        return []
    # The draws that define the face lie on it whether or not it is a wall, so they are left out.
    others = np.sort(np.argsort(points @ face[0])[:-ndim])
    sizes = np.abs(face[0]) * points.std(axis=0)
    crossed = np.flatnonzero(sizes > 0.1 * sizes.max())
    # Walls across one or two coordinates have sharper tests of their own.
    is_wall = len(crossed) > 2 and _is_wall(points[others][:, crossed], face[0][crossed])
    return crossed.tolist() if is_wall else []


def nearest_face(points: np.ndarray, towards: np.ndarray | None = None) -> tuple[np.ndarray, float] | None:
    """Return a face ``points @ normal <= offset`` of the convex hull that lies near its centre.

    The search, by linear programming, starts towards a given point, or else on the side where the tail of the
    draws is short.
    """
    centre = points.mean(axis=0)
    try:
        whiten = np.linalg.inv(np.linalg.cholesky(np.cov(points.T)))
    except np.linalg.LinAlgError:
        return None
    white = (points - centre) @ whiten.T
    ray = -np.square(white).sum(axis=1) @ white if towards is None else whiten @ (towards - centre)
    for _ in range(2):
        # Find the face that the ray meets. Only rows far along the ray can define that face.
        side = white[np.argsort(white @ ray)[-(200 + 15 * len(ray)) :]]
        result = linprog(-ray, A_ub=side, b_ub=np.ones(len(side)), bounds=(-10, 10))
        if not result.success:
            return None
        ray = result.x
    normal = ray @ whiten
    return normal, float((points @ normal).max())


def _is_wall(points: np.ndarray, normal: np.ndarray) -> bool:
    """Return whether the draws end abruptly along a normal, away from any single coordinate's limits."""
    height, scaled = points @ normal, points / points.std(axis=0)
    edge = _abrupt_edge(height, scaled)
    if edge is None:
        return False
    middle = np.median(scaled[edge], axis=0)
    room = np.minimum(middle - scaled.min(axis=0), scaled.max(axis=0) - middle)
    return bool(room.min() > 1.5 * np.ptp(height[edge]) / height.std())


def _abrupt_edge(height: np.ndarray, across: np.ndarray) -> np.ndarray | None:
    """Return the rows of greatest ``height`` if the density stays high right up to the last, or else None.

    ``across`` holds the other coordinates, along which a true wall is broad.
    """
    if len(height) < _MIN_DRAWS or not height.std() > 0:
        return None
    count = max(80, len(height) // 40)
    edge = np.argpartition(-height, count)[:count]
    edge = edge[np.argsort(-height[edge])]
    depth = (height[edge[0]] - height[edge]) / height.std()
    dense = count / len(height) > 0.1 * depth[-1]
    # A tail thins out, and its outer quarter takes most of the depth; at a wall it takes a quarter.
    even = depth[count // 4] < 0.38 * depth[-1] and depth[count // 10] < 0.2 * depth[-1]
    # One excursion of a slow chain can look like a wall.
    revisited = len(np.unique(edge[: count // 4] * 100 // len(height))) > count // 7
    if not (dense and even and revisited):
        return None
    # The tip of a thin, curved ridge is abrupt too, but a wall is broad.
    centred = height - height.mean()
    along = across - np.outer(centred, centred @ across / (centred @ centred))
    widths = along[edge].std(axis=0)
    broad = (widths >= 0.5 * along.std(axis=0)) & (along[edge[: count // 4]].std(axis=0) >= 0.6 * widths)
    return edge if broad.all() else None
