// Everything on the page is built here, from text nodes. Nothing is ever parsed as markup.

const unseen = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu;

// Control characters are spelled out, so that a name cannot hide or reorder what stands next to it.
const visible = (text) => text.replace(unseen, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);

const toNodes = (children) => children.flat(Infinity)
  .filter((child) => child !== null && child !== undefined && child !== false && child !== '')
  .map((child) => (child instanceof Node ? child : document.createTextNode(visible(String(child)))));

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element[name] = value;
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...toNodes(children));
  return element;
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// show changes only what differs, so a selection, the focus and animations survive a refresh.
export function show(parent, ...children) {
  const wanted = toNodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, i) => (i < present.length ? update(present[i], node) : parent.append(node)));
  present.slice(wanted.length).forEach((node) => node.remove());
}

function update(node, wanted) {
  if (node.nodeName !== wanted.nodeName) {
    node.replaceWith(wanted);
  } else if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
  } else {
    for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    node.onclick = wanted.onclick;
    show(node, [...wanted.childNodes]);
  }
}
