// Builds elements. A string only ever becomes a text node, so nothing typed can become markup.

const SVG = "http://www.w3.org/2000/svg";

const handlers = new WeakMap();

/** Lists are flattened; null, false and "" are left out. */
const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** Replaces an element's children. */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

/**
 * As `fill`, but it changes only what differs, so that focus, selections and open folds outlast a
 * redraw. The children must be newly built. A `data-key` tells one of a list from another.
 */
export function update(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  reconcile(element, nodes(children));
  if (focused && focused !== document.activeElement) {
    const heir = focused.isConnected ? focused : element.closest("[tabindex]");
    heir?.focus({ preventScroll: true });
  }
  return element;
}

function reconcile(parent, fresh) {
  const kind = (node) => [node.nodeName, node.classList?.[0], node.dataset?.key].join();
  const spare = Map.groupBy(parent.childNodes, kind);
  const wanted = fresh.map((node) => adopt(spare.get(kind(node))?.shift(), node));
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function adopt(old, fresh) {
  if (!old) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    // The content security policy refuses styles that are set as an attribute.
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value == null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of [...handlers.get(old), ...handlers.get(fresh)]) old[name] = fresh[name];
  handlers.set(old, handlers.get(fresh));
  const chosen = fresh.value;
  reconcile(old, [...fresh.childNodes]);
  if (old.nodeName === "SELECT" && old.value !== chosen) old.value = chosen;
  return old;
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  handlers.set(fill(element, rest), []);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) {
      element[name] = value;
      handlers.get(element).push(name);
    } else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name === "value" && ["input", "select", "textarea"].includes(tag))
      element.value = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

/** `h("a.button", {href}, "text")`: a tag with its classes, attributes if any, then children. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS(SVG, tag), selector, rest);
