// The file inputs, the option controls, and the thumbnails of the decoded image and depth map.

import { $, $$, setChildren, setProperties } from "./dom.js";
import { clearPage, loadDroppedFiles, loadFile, loadSample, removeFile } from "./files.js";
import { getEnabledControls, getOutputFormat } from "./requests.js";
import { MODALITIES, UNDOABLE_KEYS, state, updateState } from "./state.js";
import { canRedo, canUndo, commitChanges, redo, undo } from "./undo.js";

const FILE_PLACEHOLDERS = {
  photo: "Drop or select an image",
  depth: "Optional. Phone portraits embed one",
  mask: "Coarse, white on black",
};
const VALUE_FORMATTERS = {
  threshold: (value) => value.toFixed(2),
  margin: (value) => `${Math.round(100 * value)}%`,
  blur_strength: (value) => value.toFixed(2),
};

/** Returns the modality of the file that stores the option `name`, or null for a global option. */
function getOwningModality(name) {
  if (name === "near") return state.depth ? "depth" : "photo";
  return ["no_depth", "side_by_side"].includes(name) ? "photo" : null;
}

/** Until `isFinal` or a change event, successive values of the option `name` are one undo step. */
export function setOption(name, value, isFinal = true) {
  const modality = getOwningModality(name);
  const clearedEdits = name === "side_by_side" && { edits: [] }; // It changes the image's pixel coordinates.
  const changes = modality ? { [modality]: { ...state[modality], [name]: value }, ...clearedEdits } : { [name]: value };
  if (modality || UNDOABLE_KEYS.includes(name)) commitChanges({ ...changes, unfinishedAction: isFinal ? null : name }, name);
  else updateState(changes);
}

export function bindControls() {
  document.oninput = ({ target }) => {
    const valueByType = { checkbox: target.checked, range: target.valueAsNumber };
    if (target.name) setOption(target.name, valueByType[target.type] ?? target.value, false);
  };
  document.onchange = () => updateState({ unfinishedAction: null });
  document.onsubmit = document.ondragover = (event) => event.preventDefault();
  document.ondragstart = (event) => event.preventDefault(); // A displayed image must not be dropped as a new input.
  document.ondrop = (event) => {
    event.preventDefault();
    loadDroppedFiles(event.dataTransfer, event.target.closest("[data-modality]")?.dataset.modality);
  };
  for (const modality of MODALITIES) {
    const [input, dropZone] = [$(`#${modality}`), $(`[data-modality=${modality}]`)];
    input.onchange = () => {
      if (input.files.length) loadFile(modality, input.files[0]);
      input.value = ""; // Otherwise, selecting the same file again fires no event.
    };
    $(".browse", dropZone).onclick = () => input.click();
    $(".remove", dropZone).onclick = () => {
      removeFile(modality);
      $(".browse", dropZone).focus();
    };
  }
  $("#start").onclick = () => $("#photo").click();
  $("#sample").onclick = loadSample;
  $("#clear").onclick = clearPage;
  for (const button of $$(".undo")) button.onclick = undo;
  for (const button of $$(".redo")) button.onclick = redo;
  document.onkeydown = (event) => {
    const command = { z: event.shiftKey ? redo : undo, y: redo }[event.key.toLowerCase()];
    if (!command || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault(); // The browser would also undo the typing in a number input.
    command();
  };
}

export function renderControls() {
  const enabled = getEnabledControls(state);
  $("#welcome").hidden = Boolean(state.photo);
  setProperties($("#welcome h2"), { textContent: state.depth ? "Now drop its image" : "Drop an image anywhere" });
  $("#workspace").hidden = $("#scene").hidden = !state.photo;
  $("#clear").disabled = !state.pendingLoadCount && !state.photo && !state.depth;
  for (const button of $$(".undo")) button.disabled = !canUndo();
  for (const button of $$(".redo")) button.disabled = !canRedo();
  $("#cutout-options").hidden = !enabled.crop;
  $("#blur-options").hidden = !enabled.blur_strength;
  renderFileInputs();
  renderOptions(enabled);
  renderThumbnails();
}

function renderFileInputs() {
  $("#files").ariaBusy = state.pendingLoadCount > 0;
  for (const modality of MODALITIES) {
    const [dropZone, name] = [$(`[data-modality=${modality}]`), state[modality]?.file.name];
    dropZone.classList.toggle("loaded", Boolean(name));
    setProperties($(".name", dropZone), { textContent: name ?? FILE_PLACEHOLDERS[modality] });
    setProperties($(".remove", dropZone), { hidden: !name, ariaLabel: `Remove ${name}` });
  }
}

function renderOptions(enabledControls) {
  const models = state.health?.models ?? [];
  setChildren($("[name=model]"), "option", models.map((name) => ({ value: name, textContent: name })));
  const jpegRestriction = enabledControls.use_background ? "needs a background" : "not for masks";
  setProperties($("[value=jpg]"), { disabled: !enabledControls.jpg, textContent: enabledControls.jpg ? "JPEG" : `JPEG (${jpegRestriction})` });
  $("[name=width]").placeholder = state.height || "auto";
  $("[name=height]").placeholder = state.width || "auto";
  const displayedFields = state.with_depth?.request.fields;
  const enabled = { ...enabledControls, backdrop: displayedFields?.output === "cutout" && !displayedFields.background };
  const values = { ...state, format: getOutputFormat(state), compare: state.compare && enabled.compare };
  for (const control of $$("form [name], #editor [name]")) {
    const { name, type } = control;
    const value = (getOwningModality(name) ? state[getOwningModality(name)] : values)?.[name];
    if (name in enabled) control.disabled = !enabled[name];
    if (type === "checkbox") control.checked = Boolean(value);
    else if (type === "radio") control.checked = control.value === value;
    else setProperties(control, { value: String(value ?? control.options[0]?.value) });
  }
  for (const [name, formatValue] of Object.entries(VALUE_FORMATTERS)) {
    setProperties($(`[data-value-of=${name}]`), { textContent: formatValue(state[name]) });
  }
}

function renderThumbnails() {
  for (const modality of ["photo", "depth"]) {
    const [figure, src] = [$(`#scene-${modality}`), state.scene?.[modality]];
    figure.hidden = !src;
    if (src) setProperties($("img", figure), { src });
    else $("img", figure).removeAttribute("src");
  }
}
