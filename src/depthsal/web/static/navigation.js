// The open editor has its own history entry, so Back closes it. Leaving the page with edits requires confirmation.

import { state, updateState } from "./state.js";

/** Whether the page's own `history.back()`, which is asynchronous, is in progress. */
let isTraversing = false;

const isAtEditorEntry = () => history.state === "editor";

export function bindNavigation() {
  addEventListener("popstate", () => {
    const changes = isTraversing ? {} : { isEditorOpen: isAtEditorEntry() && Boolean(state.scene), cursor: null };
    isTraversing = false;
    updateState(changes);
  });
  addEventListener("beforeunload", (event) => state.edits.length && event.preventDefault());
  addEventListener("pageshow", () => updateState()); // The browser may have restored stale control values.
}

export function synchronizeHistory() {
  if (isTraversing || state.isEditorOpen === isAtEditorEntry()) return;
  isTraversing = !state.isEditorOpen;
  if (isTraversing) history.back();
  else history.pushState("editor", "");
}
