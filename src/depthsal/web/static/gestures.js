// The pointer and wheel gestures that zoom and pan a viewport.

import { clamp, getDistance } from "./geometry.js";

/** The wheel distance that doubles the scale. */
const WHEEL_PIXELS_PER_DOUBLING = 200;
/** A touchpad reports a pinch as wheel events with `ctrlKey`, whose distances are smaller by about this factor. */
const TOUCHPAD_PINCH_GAIN = 3;

/** Returns the distance, in screen pixels, up to which a press and a release are a click. */
export const getClickTolerance = ({ pointerType }) => (pointerType === "mouse" ? 4 : 8);

export function toViewportPoint({ clientX, clientY }, viewport) {
  const { left, top } = viewport.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

/** Two pointers zoom and pan. One pointer pans if `startsPan(event)`, and the wheel zooms if `isZoomWheel(event)`. */
export function bindGestures(viewport, zoom, { startsPan, isZoomWheel }) {
  const pointerPositions = new Map();
  let isPanning = false;
  const measurePointers = () => {
    const [first, second = first] = pointerPositions.values();
    return { centre: first.map((value, axis) => (value + second[axis]) / 2), distance: getDistance(first, second) || 1 };
  };
  viewport.addEventListener("pointerdown", (event) => {
    pointerPositions.set(event.pointerId, toViewportPoint(event, viewport));
    isPanning = pointerPositions.size > 1 || startsPan(event);
    viewport.setPointerCapture(event.pointerId);
  });
  viewport.addEventListener("pointermove", (event) => {
    if (!pointerPositions.has(event.pointerId)) return;
    const before = measurePointers();
    pointerPositions.set(event.pointerId, toViewportPoint(event, viewport));
    const after = measurePointers();
    const delta = after.centre.map((value, axis) => value - before.centre[axis]);
    if (isPanning) zoom.zoomTo((scale) => scale * (after.distance / before.distance), before.centre, delta);
  });
  for (const type of ["pointerup", "pointercancel", "lostpointercapture"]) {
    viewport.addEventListener(type, ({ pointerId }) => pointerPositions.delete(pointerId));
  }
  viewport.addEventListener("wheel", (event) => {
    if (!isZoomWheel(event)) return;
    event.preventDefault();
    const doublings = clamp((-event.deltaY * (event.ctrlKey ? TOUCHPAD_PINCH_GAIN : 1)) / WHEEL_PIXELS_PER_DOUBLING, -1, 1);
    zoom.zoomTo((scale) => scale * 2 ** doublings, toViewportPoint(event, viewport));
  }, { passive: false });
}
