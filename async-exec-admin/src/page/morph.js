// Makes a part of the page equal to its new rendering by changing only what differs. So the focus, a
// selection, ticked boxes, open messages and typed text all stay. An element with an id or a
// `data-key` is matched by that, so a button never comes to stand for another row.
"use strict";

const keyOf = (node) => node.id || node.dataset?.key;
// The visitor and the script set these.
const OWN_ATTRIBUTES = ["open", "tabindex"];

// `holds` says whether a list of rows is in use, and so must keep its order and its rows.
function morphNode(old, fresh, holds) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!OWN_ATTRIBUTES.includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh, holds);
}

function morphChildren(old, fresh, holds) {
  const before = [...old.childNodes];
  const unused = [...before];
  let children = [...fresh.childNodes].map((child) => {
    const at = unused.findIndex((it) => it.nodeName === child.nodeName && keyOf(it) === keyOf(child));
    if (at < 0) return child;
    const [match] = unused.splice(at, 1);
    morphNode(match, child, holds);
    return match;
  });
  if (old.hasAttribute("data-rows") && holds(old)) {
    unused.splice(0).forEach(markGone);
    children = [...before, ...children.filter((child) => !before.includes(child))];
  }
  for (const node of unused) node.remove();
  children.forEach((child, at) => {
    if (old.childNodes[at] !== child) old.insertBefore(child, old.childNodes[at] ?? null);
  });
}

function markGone(row) {
  row.classList.add("gone");
  for (const button of row.querySelectorAll("button")) button.disabled = true;
}

function morph(old, fresh, holds) {
  const focused = document.activeElement;
  const around = focused?.closest("section, .subject");
  morphChildren(old, fresh, holds);
  // Moving a row takes the focus from it.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  else if (!focused?.isConnected && around?.isConnected) focusOn(around);
}

