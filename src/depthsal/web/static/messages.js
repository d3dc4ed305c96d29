// Error messages with their recovery actions, and the status line for screen readers.

import { setOption } from "./controls.js";
import { $, setChildren, setProperties } from "./dom.js";
import { isEmptyResult } from "./download.js";
import { openEditor } from "./editor.js";
import { removeFile } from "./files.js";
import { getCurrentFailure, getEnabledControls, isBusy } from "./requests.js";
import { OUTPUT_LABELS, isLowConfidence } from "./results.js";
import { state, updateState } from "./state.js";
import { canUndo, commitChanges, undo } from "./undo.js";

const UNMATCHED_EDIT_MESSAGES = {
  add: "That object is already in the result.",
  exclude: "No object was found there to exclude.",
  keep: "That region is already in the result.",
  remove: "That region is not in the result.",
};
const NOTHING_TO_ADD_MESSAGE = "No object was found there to add. Try a tight box or “Keep”.";

const isSizeError = (text) => text.includes("“Size”");
const listUndoActions = () => (canUndo() ? [["Undo", undo]] : []);

/** The notice, failure, edit or result of the displayed message, and the element that had the focus before it. */
let displayedSource, previousFocus;

/** A new message is scrolled into view, and an error takes the focus, unless that would interrupt the user's input. */
export function renderMessages() {
  const { source, text = "", isError = false, actions = [] } = listMessages().find(({ source }) => !state.dismissed.includes(source)) ?? {};
  const [banner, container] = [$("#message"), $(state.isEditorOpen ? "#message-in-editor" : "#message-on-page")];
  const hadFocus = banner.contains(document.activeElement);
  if (banner.parentNode !== container) container.append(banner);
  banner.classList.toggle("visible", Boolean(text));
  banner.classList.toggle("error", isError);
  setProperties($("p", banner), { textContent: text });
  setChildren($("#actions"), "button", actions.map(([textContent, onclick]) => ({ textContent, onclick })));
  setProperties($("#dismiss"), { hidden: !text, onclick: () => updateState({ dismissed: [...state.dismissed, source] }) });
  setProperties($("#status"), { textContent: formatStatus() });
  // In the single-column layout, the banner is outside the viewport while the size is typed.
  setProperties($("#size-error"), { textContent: text, hidden: !isSizeError(text) });
  if (source === displayedSource) return;
  displayedSource = source;
  if (source) (document.activeElement.matches("[type=number]") ? $("#size-error") : banner).scrollIntoView({ block: "nearest" });
  if (isError && !document.activeElement.matches("input, select, .picker")) {
    if (!hadFocus) previousFocus = document.activeElement;
    $("button", banner).focus();
  } else if (hadFocus) previousFocus?.focus({ preventScroll: true });
}

/** Returns the displayed result if it is up to date with the state, or else false. */
const getCurrentResult = () => !isBusy(state) && !getCurrentFailure(state) && (state.isEditorOpen ? state.preview : state.with_depth);

/** Returns the applicable messages in descending priority. */
function listMessages() {
  const [{ notice }, failure, result] = [state, getCurrentFailure(state), getCurrentResult()];
  const noticeMessage = notice && { ...notice, source: notice };
  const failureMessage = failure && { source: failure, text: failure.text, isError: true, actions: listRecoveryActions(failure) };
  const emptyMessage = result && isEmptyResult(result) && { source: result, ...explainEmptyResult() };
  const resultMessage = (result && explainUnmatchedEdit(result)) || emptyMessage;
  // In the editor, a notice about files would only cover the image.
  return [notice?.isError && noticeMessage, failureMessage, resultMessage, !state.isEditorOpen && noticeMessage].filter(Boolean);
}

/** Returns the message for the last edit of a result if that edit had no effect, or else null. */
function explainUnmatchedEdit({ request, unmatchedEdits, notes }) {
  const edit = request.edits.at(-1);
  if (!unmatchedEdits.includes(edit)) return null;
  // The service's note quotes the coordinates of a prompt that found no object.
  const isMiss = edit.action === "add" && notes.some((note) => note.startsWith("No object") && note.endsWith(` ${edit.point ?? edit.box}.`));
  return { source: edit, text: isMiss ? NOTHING_TO_ADD_MESSAGE : UNMATCHED_EDIT_MESSAGES[edit.action], actions: listUndoActions() };
}

function explainEmptyResult() {
  if (state.edits.length) return { text: "The mask is empty.", actions: listUndoActions() };
  const canLowerThreshold = getEnabledControls(state).threshold && state.threshold > $("[name=threshold]").min;
  return {
    text: `No salient object was found. Select an object manually${canLowerThreshold ? ", or lower “Threshold”" : ""}.`,
    actions: state.isEditorOpen ? [] : [["Select an object", () => openEditor("add")]],
  };
}

function listRecoveryActions({ request, text, isRetryable, modality }) {
  if (isRetryable) return [["Try again", () => updateState({ failure: null })]];
  if (isSizeError(text)) return [["Use the original size", () => commitChanges({ width: "", height: "" }, "size")]];
  const ignoreDepthActions = text.includes("“Ignore depth”") ? [["Ignore depth", () => setOption("no_depth", true)]] : [];
  if (!modality) return request.edits.length ? listUndoActions() : ignoreDepthActions;
  return [...ignoreDepthActions, [`Remove ${request.files[modality].name}`, () => removeFile(modality)]];
}

function formatStatus() {
  if (!state.photo) return state.depth ? `Now add the image for ${state.depth.file.name}.` : "";
  const [{ name }, result] = [state.photo.file, getCurrentResult()];
  if (isBusy(state)) return `Processing ${name}…`;
  if (!result) return "";
  if (isEmptyResult(result)) return `No object was found in ${name}.`;
  const warning = isLowConfidence(result) ? " The model's confidence is low." : "";
  return `The ${state.isEditorOpen ? "preview" : OUTPUT_LABELS[state.output]} of ${name} is ready.${warning}`;
}
