// The zoom and pan of the result panes and of the editor, with their buttons and keys.

import { $, setProperties } from "./dom.js";
import { clamp } from "./geometry.js";
import { state, updateState } from "./state.js";

export const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_SCALES = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32];
const PAN_STEP_PIXELS = 60;

/** The view of the image `state[imageKey]` in the element `viewportSelector`. It is stored in `state[zoomKey]`. */
class Zoom {
  constructor(zoomKey, imageKey, viewportSelector, controlsSelector) {
    Object.assign(this, { zoomKey, imageKey, viewportSelector, controlsSelector });
  }

  /** Returns the scale of `image`, and its size and offset in viewport pixels. An axis is centred if it fits, else clamped. */
  computeLayout({ width, height } = state[this.imageKey]) {
    const { clientWidth, clientHeight } = $(this.viewportSelector);
    const [viewportSize, fitScale] = [[clientWidth, clientHeight], Math.min(clientWidth / width, clientHeight / height)];
    const { scale, centre } = state[this.zoomKey] ?? { scale: fitScale, centre: [0.5, 0.5] };
    const size = [width * scale, height * scale];
    const offset = viewportSize.map((length, axis) => {
      const slack = length - size[axis];
      return slack >= 0 ? slack / 2 : clamp(length / 2 - centre[axis] * size[axis], slack, 0);
    });
    return { fitScale, scale, viewportSize, size, offset };
  }

  /** Returns the ascending zoom scales. They start at the fit scale, or at 100% for an image smaller than the viewport. */
  listScales() {
    const { fitScale } = this.computeLayout();
    const isDistinct = (scale) => scale === 1 || Math.abs(Math.log(scale / fitScale)) > 0.18;
    return [fitScale, ...ZOOM_SCALES.filter((scale) => scale >= Math.min(fitScale, 1) && isDistinct(scale))].sort((a, b) => a - b);
  }

  getLargerScale = (scale) => this.listScales().find((next) => next > scale) ?? scale;
  getSmallerScale = (scale) => this.listScales().findLast((next) => next < scale) ?? scale;

  /** Zooms to `getScale(currentScale)` around the point `anchor`, then pans by `delta`. Both are in viewport pixels. */
  zoomTo(getScale, anchor, delta = [0, 0]) {
    if (!state[this.imageKey]) return;
    const [{ fitScale, scale: oldScale, viewportSize, size, offset }, scales] = [this.computeLayout(), this.listScales()];
    const scale = clamp(getScale(oldScale), scales[0], scales.at(-1));
    const centre = viewportSize.map((length, axis) => {
      const position = anchor?.[axis] ?? length / 2;
      return (position - offset[axis] + ((length / 2 - position - delta[axis]) * oldScale) / scale) / size[axis];
    });
    updateState({ [this.zoomKey]: scale === fitScale ? null : { scale, centre } });
  }

  panBy = (delta) => this.zoomTo((scale) => scale, undefined, delta);
  zoomToFit = () => updateState({ [this.zoomKey]: null });

  /** Zooms around `anchor` for the keys +, − and 0, and pans for an arrow key. Returns whether `key` had such a function. */
  handleKey(key, anchor) {
    const getScale = { "+": this.getLargerScale, "=": this.getLargerScale, "-": this.getSmallerScale }[key];
    if (getScale) this.zoomTo(getScale, anchor);
    else if (key === "0") this.zoomToFit();
    else if (state[this.zoomKey] && key in ARROW_DIRECTIONS) this.panBy(ARROW_DIRECTIONS[key].map((sign) => -sign * PAN_STEP_PIXELS));
    else return false;
    return true;
  }

  bindControls() {
    const controls = $(this.controlsSelector);
    controls.append($("#zoom-controls").content.cloneNode(true));
    $(".zoom-in", controls).onclick = () => this.zoomTo(this.getLargerScale);
    $(".zoom-out", controls).onclick = () => this.zoomTo(this.getSmallerScale);
    $(".zoom-actual", controls).onclick = () => this.zoomTo(() => 1);
    $(".zoom-fit", controls).onclick = this.zoomToFit;
    new ResizeObserver(() => requestAnimationFrame(() => updateState())).observe($(this.viewportSelector));
  }

  renderControls() {
    const [controls, scale] = [$(this.controlsSelector), state[this.imageKey] && this.computeLayout().scale];
    setProperties($(".zoom-level", controls), { textContent: scale ? `${Math.round(100 * scale)}%` : "" });
    $(".zoom-in", controls).disabled = !scale || this.getLargerScale(scale) === scale;
    $(".zoom-out", controls).disabled = !scale || this.getSmallerScale(scale) === scale;
    $(".zoom-actual", controls).disabled = !scale || scale === 1;
    $(".zoom-fit", controls).disabled = !state[this.zoomKey];
  }

  /** Sets the rectangle of `element`, a child of a viewport that displays `image`. */
  positionElement(element, image) {
    const { fitScale, scale, size, offset } = this.computeLayout(image);
    const [left, top, width, height] = [...offset, ...size].map((value) => `${Math.round(value)}px`);
    Object.assign(element.style, { left, top, width, height });
    element.parentNode.classList.toggle("zoomed", scale > fitScale);
    element.parentNode.classList.toggle("magnified", Boolean(state[this.zoomKey]) && scale >= 2);
  }
}

export const resultZoom = new Zoom("resultZoom", "with_depth", ".pane .viewport", "#view-controls .zoom");
export const editorZoom = new Zoom("editorZoom", "scene", "#editor .picker", "#editor .zoom");
