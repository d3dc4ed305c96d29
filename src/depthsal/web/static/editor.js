// The editor dialog: its tools, and the image with the preview of the edited result.

import { $, $$, displayBlob, hasModifier, setProperties } from "./dom.js";
import { getImageSize, isBrush, resetEdits, summarizeEdits } from "./edits.js";
import { toPixel } from "./geometry.js";
import { bindGestures } from "./gestures.js";
import { renderMarkers } from "./markers.js";
import { bindPicker, getCursorViewportPoint } from "./picker.js";
import { isBusy } from "./requests.js";
import { state, updateState } from "./state.js";
import { ARROW_DIRECTIONS, editorZoom } from "./zoom.js";

const TOOL_HINTS = {
  add: "Click an object, or drag a box around it, to add it to the result.",
  exclude: "Click an object to exclude it from the result.",
  select: "Click an object, or drag a box around it, to select only that object.",
  keep: "Scribble on a region to add it to the result.",
  remove: "Scribble on a region to remove it from the result.",
  pan: "Drag to move the zoomed image.",
};
/** The file formats to which browsers apply the EXIF orientation as the service does. */
const BROWSER_DECODED_NAME = /\.(jpe?g|png)$/i;

export function openEditor(tool) {
  updateState({ isEditorOpen: true, tool, cursor: null, editorZoom: null });
  $("#editor .picker").focus();
}

export function bindEditor() {
  const [dialog, viewport] = [$("#editor"), $("#editor .picker")];
  $("#open-select").onclick = () => openEditor("add");
  $("#open-scribble").onclick = () => openEditor("keep");
  $("#close-editor").onclick = dialog.oncancel = () => updateState({ isEditorOpen: false, cursor: null });
  dialog.onclose = () => dialog.open || updateState({ isEditorOpen: false }); // It may close without a cancel event.
  // A zoom button that becomes disabled passes the focus to the body, so the listener is not on the dialog.
  addEventListener("keydown", (event) => {
    const isForControl = event.key in ARROW_DIRECTIONS && event.target !== viewport;
    if (!state.isEditorOpen || event.defaultPrevented || hasModifier(event) || isForControl) return;
    if (editorZoom.handleKey(event.key, getCursorViewportPoint())) event.preventDefault();
  });
  $("#reset-edits").onclick = () => {
    resetEdits();
    $("#open-select").focus();
  };
  $("#full-image").onload = () => updateState();
  $$(".picker").forEach(bindPicker);
  viewport.oncontextmenu = (event) => event.preventDefault(); // The secondary button pans.
  bindGestures(viewport, editorZoom, { startsPan: ({ button }) => button > 0 || state.tool === "pan", isZoomWheel: () => true });
  editorZoom.bindControls();
}

export function renderEditor() {
  const [{ scene, isEditorOpen, cursor, edits, tool }, dialog] = [state, $("#editor")];
  $("#open-select").disabled = $("#open-scribble").disabled = !scene;
  $("#reset-edits").disabled = !edits.length && !state.mask;
  $("[name=brush_size]").disabled = !isBrush(tool);
  if (isEditorOpen !== dialog.open) dialog[isEditorOpen ? "showModal" : "close"]();
  dialog.ariaBusy = isBusy(state);
  dialog.dataset.tool = tool;
  setProperties($("#edit-summary"), { textContent: summarizeEdits(edits) });
  setProperties($("#tool-hint"), { textContent: TOOL_HINTS[tool] });
  setProperties($("#cursor"), { textContent: cursor?.isKeyboard ? `At ${toPixel(cursor.position, getImageSize()).join(", ")}` : "" });
  displayBlob($("#preview"), isEditorOpen ? state.preview?.blob : undefined);
  if (isEditorOpen) return renderViewport();
  $("#editor-image").removeAttribute("src");
  displayBlob($("#full-image"), undefined);
  if (scene) renderMarkers($("#scene .picker"), [0, 0, ...getImageSize()]);
}

/** The service's thumbnail is displayed. When zoomed in, the file itself covers it, if it decodes to the same size. */
function renderViewport() {
  const [{ scene, photo }, fullImage] = [state, $("#full-image")];
  const { scale, offset, viewportSize } = editorZoom.computeLayout();
  setProperties($("#editor-image"), { src: scene.photo });
  if (state.editorZoom && BROWSER_DECODED_NAME.test(photo.file.name)) displayBlob(fullImage, photo.file);
  fullImage.hidden = !state.editorZoom || fullImage.naturalWidth !== scene.width || fullImage.naturalHeight !== scene.height;
  editorZoom.positionElement($("#layers"), scene);
  editorZoom.renderControls();
  renderMarkers($("#editor .picker"), [-offset[0], -offset[1], ...viewportSize].map((value) => value / scale));
}
