// Entry point. Events update the state; each update renders the page and fetches missing responses.

import { bindControls, renderControls } from "./controls.js";
import { bindEditor, renderEditor } from "./editor.js";
import { renderMessages } from "./messages.js";
import { bindNavigation, synchronizeHistory } from "./navigation.js";
import { bindResults, renderResults } from "./results.js";
import { scheduleNextRequest } from "./scheduler.js";
import { subscribe, updateState } from "./state.js";

bindControls();
bindResults();
bindEditor();
bindNavigation();
[renderControls, renderResults, renderEditor, renderMessages, synchronizeHistory, scheduleNextRequest].forEach(subscribe);
updateState();
