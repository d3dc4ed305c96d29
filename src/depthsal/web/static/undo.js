// Undo and Redo. A step stores the values of `UNDOABLE_KEYS` from before an action, and the action's name.

import { MODALITIES, UNDOABLE_KEYS, state, updateState } from "./state.js";

const MAX_UNDO_STEPS = 200;

const createStep = (action) => ({ action, values: Object.fromEntries(UNDOABLE_KEYS.map((key) => [key, state[key]])) });

/** Applies `changes` as one step. `action` is "edit", "files" or an option's name. It merges into an `unfinishedAction`. */
export function commitChanges(changes, action = "files") {
  const isModified = UNDOABLE_KEYS.some((key) => key in changes && changes[key] !== state[key]);
  const newSteps = action === state.unfinishedAction ? [] : [createStep(action)];
  const stacks = isModified && { undoStack: [...state.undoStack, ...newSteps].slice(-MAX_UNDO_STEPS), redoStack: [] };
  updateState({ notice: null, failure: null, unfinishedAction: null, ...changes, ...stacks });
}

/** Returns whether restoring `values` would unload a file, other than to restore the image or the edits that it replaced. */
function wouldRemoveFile(values) {
  if (values.photo && values.photo.id !== state.photo?.id) return false;
  return MODALITIES.some((modality) => state[modality] && !values[modality] && !(modality === "mask" && values.edits.length));
}

/** The editor displays neither files nor options, so it applies only the steps that are edits. */
const canApplyStep = (step) => Boolean(step) && !state.pendingLoadCount && (!state.isEditorOpen || step.action === "edit");

export const canUndo = () => canApplyStep(state.undoStack.at(-1)) && !wouldRemoveFile(state.undoStack.at(-1).values);
export const canRedo = () => canApplyStep(state.redoStack.at(-1));
export const undo = () => canUndo() && applyStep("undoStack", "redoStack");
export const redo = () => canRedo() && applyStep("redoStack", "undoStack");

/** Restores the last step of the stack `sourceKey`, and pushes its inverse onto the stack `targetKey`. */
function applyStep(sourceKey, targetKey) {
  const { action, values } = state[sourceKey].at(-1);
  const stacks = { [sourceKey]: state[sourceKey].slice(0, -1), [targetKey]: [...state[targetKey], createStep(action)] };
  updateState({ ...values, ...stacks, notice: null, failure: null, unfinishedAction: null });
}
