// Pure functions on points [x, y], paths (arrays of points) and sizes [width, height].

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const getPathLength = (path) => path.slice(1).reduce((sum, point, index) => sum + getDistance(point, path[index]), 0);
export const isInImage = (point, size) => point.every((value, axis) => value >= 0 && value < size[axis]);

/** Returns the integer coordinates of the pixel that is nearest to `point` in an image of `size`. */
export const toPixel = (point, size) => point.map((value, axis) => clamp(Math.floor(value), 0, size[axis] - 1));

/** Returns [left, top, right, bottom] for two opposite `corners`, clipped to `size`, or null if no pixel is inside. */
export function clipBox(corners, size) {
  const getCorner = (reduce, offset) => size.map((max, axis) => clamp(Math.floor(reduce(...corners.map((corner) => corner[axis]))) + offset, 0, max));
  const [[left, top], [right, bottom]] = [getCorner(Math.min, 0), getCorner(Math.max, 1)];
  return left < right && top < bottom ? [left, top, right, bottom] : null;
}

/** Returns the endpoints of the part of a line segment that is inside `size` (Liang–Barsky), or an empty array. */
function clipSegment(start, end, size) {
  let [entry, exit] = [0, 1];
  for (const axis of [0, 1]) {
    const crossings = [0, size[axis]].map((border) => (border - start[axis]) / (end[axis] - start[axis] || Number.EPSILON));
    [entry, exit] = [Math.max(entry, Math.min(...crossings)), Math.min(exit, Math.max(...crossings))];
  }
  return entry < exit ? [entry, exit].map((fraction) => start.map((value, axis) => value + fraction * (end[axis] - value))) : [];
}

/** Returns the subpaths of `path` that are inside an image of `size`. */
export function clipPath(path, size) {
  const subpaths = isInImage(path[0], size) ? [[path[0]]] : [];
  path.slice(1).forEach((end, index) => {
    const segment = clipSegment(path[index], end, size);
    if (isInImage(path[index], size)) subpaths.at(-1).push(...segment.slice(1));
    else if (segment.length || isInImage(end, size)) subpaths.push(segment.length ? segment : [end]);
  });
  return subpaths;
}

/** Returns `path` without the points within `minDistance` of the previous retained one. The endpoints are retained. */
export function decimatePath(path, minDistance) {
  const retained = [path[0]];
  path.forEach((point, index) => {
    if (getDistance(point, retained.at(-1)) > (index < path.length - 1 ? minDistance : 0)) retained.push(point);
  });
  return retained;
}
