// Makes elements, and updates the page in place. Text is only ever set as text.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {Record<string, string | number | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
}

/**
 * Changes only what differs, so that a refresh keeps the focus, selected text and an open menu.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const wanted = nodes(children);
  for (const [place, node] of wanted.entries()) {
    const kept = [...parent.childNodes].slice(place).find((old) => isSame(old, node));
    if (!kept) {
      parent.insertBefore(node, parent.childNodes[place] ?? null);
      continue;
    }
    while (parent.childNodes[place] !== kept) parent.childNodes[place]?.remove();
    if (kept instanceof Element && node instanceof Element) updateElement(kept, node);
    else if (kept.nodeValue !== node.nodeValue) kept.nodeValue = node.nodeValue;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} old @param {Node} node */
function isSame(old, node) {
  return old.nodeName === node.nodeName && (!(old instanceof Element && node instanceof Element) || old.id === node.id);
}

/** @param {Element} old @param {Element} element */
function updateElement(old, element) {
  const isField = old instanceof HTMLSelectElement || old instanceof HTMLInputElement;
  const value = /** @type {HTMLInputElement} */ (element).value;
  const isBeingTyped = old instanceof HTMLInputElement && old.getAttribute("value") === value && old.matches(":focus");
  for (const name of old.getAttributeNames()) {
    // The reader opens and closes a `details`.
    if (!element.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of element.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...element.childNodes]);
  if (isField && !isBeingTyped && old.value !== value) old.value = value;
}

/**
 * A labelled menu that sets the part of the view with its id.
 * @param {keyof View} id @param {string} label
 * @param {[string, string][]} options Each value, and its text.
 * @param {string} chosen
 */
export function menu(id, label, options, chosen) {
  const items = options.map(([value, text]) => make("option", { value, selected: value === chosen }, text));
  return make("label", { id: `${id}-field` }, label, make("select", { id }, ...items));
}

/** @param {string} id @param {string[]} headings @param {Child[]} rows */
export function table(id, headings, rows, style = "") {
  const head = make("tr", {}, ...headings.map((text) => make("th", { scope: "col" }, text)));
  return make("table", { id, class: style }, make("thead", {}, head), make("tbody", {}, ...rows));
}
