// Makes a part of the page equal to its new rendering by changing only what differs. So the focus, a
// selection, ticked boxes, open messages and typed text all stay. An element with an id or a
// `data-key` is matched by that, so a button never comes to stand for another row.
"use strict";

const keyOf = (node) => node.id || node.dataset?.key;

function morphNode(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const unused = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const at = unused.findIndex((it) => it.nodeName === child.nodeName && keyOf(it) === keyOf(child));
    if (at < 0) return child;
    const [match] = unused.splice(at, 1);
    morphNode(match, child);
    return match;
  });
  for (const node of unused) node.remove();
  children.forEach((child, at) => {
    if (old.childNodes[at] !== child) old.insertBefore(child, old.childNodes[at] ?? null);
  });
}

function morph(old, fresh) {
  const focused = document.activeElement;
  morphChildren(old, fresh);
  // Moving a row takes the focus from it.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

