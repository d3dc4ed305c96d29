// Converts mouse, touch and keyboard input to edits. A picker is the editor's viewport or the thumbnail beside the result.

import { $, hasModifier } from "./dom.js";
import { appendEdits, buildEdits, getImageSize } from "./edits.js";
import { clamp, toPixel } from "./geometry.js";
import { getClickTolerance } from "./gestures.js";
import { state, updateState } from "./state.js";
import { ARROW_DIRECTIONS, editorZoom } from "./zoom.js";

/** The number of arrow key presses that move the cursor along the image's long edge, when the image fits its viewport. */
const KEY_STEPS_PER_LONG_EDGE = 40;
/** The minimum distance between the keyboard cursor and the border of a zoomed viewport. */
const CURSOR_MARGIN_PIXELS = 24;

/** The thumbnail supports only the select tool. */
export const getActiveTool = () => (state.isEditorOpen ? state.tool : "select");
/** Returns the screen pixels per image pixel of `picker`. */
export const getScale = (picker) => $("svg", picker).getScreenCTM().a;

function toImagePoint({ clientX, clientY }, picker) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform($("svg", picker).getScreenCTM().inverse());
  return [x, y];
}

/** Until it is moved, the cursor is at the last point prompt, or at the centre of a picker that is zoomed or has none. */
export function getCursor(picker) {
  if (state.cursor) return state.cursor;
  const isZoomed = state.isEditorOpen && state.editorZoom;
  const lastPoint = state.edits.findLast(({ point }) => point)?.point;
  if (!isZoomed) return { position: lastPoint ?? getImageSize().map((length) => length / 2) };
  const { x, y, width, height } = picker.getBoundingClientRect();
  return { position: toImagePoint({ clientX: x + width / 2, clientY: y + height / 2 }, picker) };
}

const moveCursor = (cursor, position) => ({ ...cursor, position, path: cursor?.path && [...cursor.path, position] });

/** Commits the edits of the drag of `cursor`, and leaves the cursor at its position. */
function finishDrag({ position, path = [position], clickTolerance = 0 }, picker) {
  updateState({ cursor: { position } });
  appendEdits(buildEdits(getActiveTool(), { path, clickTolerance }, getScale(picker)));
}

export function bindPicker(picker) {
  const followPointer = (event) => moveCursor(state.cursor, toImagePoint(event, picker));
  const isDragging = ({ pointerId }) => state.cursor?.pointerId === pointerId;
  picker.onpointerdown = (event) => {
    if (!event.isPrimary) return picker.onpointercancel(); // A second finger starts a pinch, which cancels the drag.
    if (event.button || !state.scene || getActiveTool() === "pan") return;
    const position = toImagePoint(event, picker);
    picker.setPointerCapture(event.pointerId);
    updateState({ cursor: { position, path: [position], pointerId: event.pointerId, clickTolerance: getClickTolerance(event) } });
  };
  picker.onpointermove = (event) => {
    const isHovering = state.isEditorOpen && !state.cursor?.path;
    if (isDragging(event) || isHovering) updateState({ cursor: followPointer(event) });
  };
  picker.onpointerup = (event) => isDragging(event) && finishDrag(followPointer(event), picker);
  picker.onpointerleave = () => state.cursor?.path || updateState({ cursor: null });
  picker.onpointercancel = () => updateState({ cursor: null });
  picker.onkeydown = (event) => {
    if (state.scene && !hasModifier(event) && getActiveTool() !== "pan" && handleKey(event, picker)) event.preventDefault();
  };
}

/** Returns whether `key` has a function in `picker`. */
function handleKey({ key, shiftKey }, picker) {
  const cursor = getCursor(picker);
  const position = toPixel(cursor.position, getImageSize());
  if (key in ARROW_DIRECTIONS) {
    const { fitScale = 1, scale = 1 } = state.isEditorOpen ? editorZoom.computeLayout() : {};
    const step = Math.ceil((Math.max(...getImageSize()) * (fitScale / scale)) / KEY_STEPS_PER_LONG_EDGE / (shiftKey ? 8 : 1));
    const target = toPixel(position.map((value, axis) => value + step * ARROW_DIRECTIONS[key][axis]), getImageSize());
    updateState({ cursor: { ...moveCursor(cursor, target), isKeyboard: true } });
    if (state.isEditorOpen) panToCursor();
  } else if (key === " ") updateState({ cursor: cursor.path ? { position } : { position, path: [position], clickTolerance: 0 } });
  else if (key === "Enter") finishDrag(cursor, picker);
  else return false;
  return true;
}

/** Returns the cursor's position in the editor's viewport, or undefined without a cursor. */
export function getCursorViewportPoint() {
  const { scale, offset } = editorZoom.computeLayout();
  return state.cursor?.position.map((value, axis) => offset[axis] + value * scale);
}

function panToCursor() {
  const { viewportSize } = editorZoom.computeLayout();
  const getShift = (value, axis) => clamp(value, CURSOR_MARGIN_PIXELS, viewportSize[axis] - CURSOR_MARGIN_PIXELS) - value;
  editorZoom.panBy(getCursorViewportPoint().map(getShift));
}
