// The SVG layer of a picker: the prompts, the scribbles that the preview does not include yet, and the cursor.

import { $ } from "./dom.js";
import { buildEdits, getBrushRadius, isBrush } from "./edits.js";
import { getActiveTool, getCursor, getScale } from "./picker.js";
import { state } from "./state.js";

const POINT_RADIUS_SCREEN_PIXELS = 9;
const CROSSHAIR_RADIUS_SCREEN_PIXELS = 14;

/** Draws the markers in `picker`, whose visible region is `viewBox`: [left, top, width, height] in image pixels. */
export function renderMarkers(picker, viewBox) {
  const svg = $("svg", picker);
  svg.setAttribute("viewBox", viewBox.join(" "));
  const [tool, cursor, scale] = [getActiveTool(), getCursor(picker), getScale(picker) || 1];
  const result = state.isEditorOpen ? state.preview : state.with_depth;
  const edits = [...state.edits, ...(cursor.path ? buildEdits(tool, cursor, scale) : [])];
  const isVisible = (edit) => !edit.stroke || (state.isEditorOpen && !result?.request.edits.includes(edit));
  const getClassName = (edit) => (result?.unmatchedEdits.includes(edit) ? "unmatched" : edit.action);
  svg.replaceChildren(
    ...edits.filter(isVisible).flatMap((edit) => createEditMarker(edit, getClassName(edit), scale)),
    ...(tool === "pan" ? [] : createCursorMarker(cursor, isBrush(tool), scale)),
  );
}

function createEditMarker({ action, point, box, stroke, radius }, className, scale) {
  if (box) return createOutline("box", `M${box[0]},${box[1]}H${box[2]}V${box[3]}H${box[0]}Z`, className);
  if (stroke) return [createPath(`scribble ${className}`, `M${[stroke[0], ...stroke].map(toPixelCentre).join("L")}h0.01`, 2 * radius)];
  if (!point) return [];
  const [centre, pointRadius] = [toPixelCentre(point), POINT_RADIUS_SCREEN_PIXELS / scale];
  const sign = buildCrossPath(centre, pointRadius / 2, action === "add" ? pointRadius / 2 : 0);
  return [createPath(`point ${className}`, buildCirclePath(centre, pointRadius) + sign)];
}

function createCursorMarker({ position }, hasBrush, scale) {
  const radius = CROSSHAIR_RADIUS_SCREEN_PIXELS / scale;
  const centre = toPixelCentre(position.map(Math.floor));
  if (hasBrush) return createOutline("brush-outline", buildCirclePath(centre, getBrushRadius(scale)));
  return createOutline("crosshair", buildCrossPath(centre, radius, radius));
}

const toPixelCentre = (pixel) => pixel.map((value) => value + 0.5);
const buildCirclePath = ([x, y], r) => `M${x - r},${y}a${r},${r} 0 0 0 ${2 * r},0a${r},${r} 0 0 0 ${-2 * r},0`;
const buildCrossPath = ([x, y], dx, dy) => `M${x - dx},${y}h${2 * dx}M${x},${y - dy}v${2 * dy}`;

/** Returns a light line over a dark one, so that it is visible on any image. */
const createOutline = (type, d, className = "") => [createPath(`${type} shadow`, d), createPath(`${type} ${className}`, d)];

function createPath(className, d, strokeWidth = 2) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  for (const entry of Object.entries({ class: className, d, "stroke-width": strokeWidth })) path.setAttribute(...entry);
  return path;
}
