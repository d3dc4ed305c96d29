// DOM helpers. File names and messages are written only to textContent, so they are never parsed as HTML.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];
export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const hasModifier = ({ ctrlKey, metaKey, altKey }) => ctrlKey || metaKey || altKey;

/** Assigns only the `properties` that differ, which preserves the caret and avoids screen reader announcements. */
export function setProperties(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (node[name] !== value) node[name] = value;
  }
}

/** Fills `parent` with one `tag` element per property object in `children`. Existing elements are reused and keep the focus. */
export function setChildren(parent, tag, children) {
  while (parent.children.length > children.length) parent.lastElementChild.remove();
  children.forEach((properties, index) => setProperties(parent.children[index] ?? parent.appendChild(createElement(tag)), properties));
}

const displayedBlobs = new WeakMap();

/** Displays `blob` in the element `image`, or hides the element if `blob` is undefined. */
export function displayBlob(image, blob) {
  image.hidden = !blob;
  if (displayedBlobs.get(image) === blob) return;
  displayedBlobs.set(image, blob);
  URL.revokeObjectURL(image.src);
  if (blob) image.src = URL.createObjectURL(blob);
  else image.removeAttribute("src");
}
