// The ordered list of edits, in the format of the API's field `edits`, and the edits that each tool produces.

import { clipBox, clipPath, decimatePath, getDistance, getPathLength, isInImage, toPixel } from "./geometry.js";
import { state, updateState } from "./state.js";
import { commitChanges } from "./undo.js";

/** The service's limits on the field `edits`. */
const MAX_EDIT_COUNT = 500;
const MAX_STROKE_POINTS = 5000;

export const getImageSize = () => [state.scene.width, state.scene.height];
export const isBrush = (tool) => tool === "keep" || tool === "remove";
export const countEdits = (edits) => edits.filter(({ action }) => action !== "clear").length;

/** Returns the brush radius in image pixels, at `scale` screen pixels per image pixel. */
export const getBrushRadius = (scale) => Math.max(1, Math.round(state.brush_size / 2 / scale));

/** Returns the edits of a drag along `path`, or none outside the image. Within `clickTolerance` screen pixels, it is a click. */
export function buildEdits(tool, { path, clickTolerance }, scale) {
  const [size, start, end] = [getImageSize(), path[0], path.at(-1)];
  if (isBrush(tool)) {
    const radius = getBrushRadius(scale);
    const minDistance = Math.max(radius / 2, getPathLength(path) / (MAX_STROKE_POINTS / 2));
    const toStroke = (subpath) => decimatePath(subpath.map((point) => toPixel(point, size)), minDistance);
    return clipPath(path, size).map((subpath) => ({ action: tool, stroke: toStroke(subpath), radius }));
  }
  const isClick = tool === "exclude" || getDistance(start, end) * scale <= clickTolerance;
  const [shape, coordinates] = isClick ? ["point", isInImage(start, size) && toPixel(start, size)] : ["box", clipBox([start, end], size)];
  if (!coordinates) return [];
  return tool === "select" ? [{ action: "clear" }, { action: "add", [shape]: coordinates }] : [{ action: tool, [shape]: coordinates }];
}

/** Appends `edits` as one undo step, unless they repeat the last ones. "clear" discards the earlier edits and the custom mask. */
export function appendEdits(edits) {
  if (!edits.length || JSON.stringify(state.edits.slice(-edits.length)) === JSON.stringify(edits)) return;
  const changes = edits[0].action === "clear" ? { edits, mask: null } : { edits: [...state.edits, ...edits] };
  if (changes.edits.length <= MAX_EDIT_COUNT) return commitChanges(changes, "edit");
  const text = `The limit is ${MAX_EDIT_COUNT} edits. To continue, download the mask and load it as “Custom mask”.`;
  updateState({ notice: { text, isError: true } });
}

export const resetEdits = () => commitChanges({ edits: [], mask: null }, "edit");

export function summarizeEdits(edits) {
  const [editCount, { point, box } = {}] = [countEdits(edits), edits[1]];
  if (editCount === 1 && edits[1]) return `Selected by ${point ? "point" : "box"} ${(point ?? box).join(", ")}`;
  return editCount ? `${editCount} ${editCount > 1 ? "edits" : "edit"}` : "";
}
