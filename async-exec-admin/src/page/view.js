// Keeps the page up to date, and follows its links and searches without loading it anew.

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
// For how long after the last input the rows under the pointer or the focus stay where they are.
const HOLD_MS = 15000;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
let latestRequest = 0;
let refreshTimer;
let searchTimer;
let shownQuery = location.search;
let lastInput = { at: -Infinity, target: null };

const isInUse = () => performance.now() - lastInput.at < HOLD_MS;
const holdsRows = (list) => list.querySelector(":checked") || (isInUse() && list.contains(lastInput.target));

// Whatever comes or goes above it, the row that is in use keeps its place on the screen.
function keepingPlace(change) {
  const row = isInUse() && lastInput.target?.closest?.("[data-rows] > *, #bulk, .subject > header");
  const top = () => row.getBoundingClientRect().top;
  const before = row && top();
  change();
  const { style } = byId("live");
  if (!row?.isConnected) return style.removeProperty("padding");
  style.padding = "0 0 100vh";
  scrollBy(0, top() - before);
  style.paddingTop = `${Math.max(0, before - top())}px`;
}

function untickSelectAll() {
  const boxes = all("#task-list [type=checkbox]");
  if (byId("select-all") && !(boxes.length && boxes.every((box) => box.checked))) byId("select-all").checked = false;
}

function show(page) {
  const isSameView = shownQuery === location.search;
  shownQuery = location.search;
  if (!isSameView) {
    lastInput.target = null;
    for (const box of all(":checked")) box.checked = false;
  }
  keepingPlace(() => {
    for (const part of all("[data-live]")) morph(part, page.getElementById(part.id), holdsRows);
  });
  untickSelectAll();
  document.title = page.title;
}

async function refresh() {
  clearTimeout(refreshTimer);
  const request = ++latestRequest;
  try {
    // Without any `user:password@` of the address, which `fetch` refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    if (!page.querySelector("#live[data-live]")) {
      throw new Error(response.ok ? "another page answered; sign in again" : `status ${response.status}`);
    }
    show(page);
    if (response.ok) byId("bad-address")?.remove();
    byId("offline").hidden = true;
  } catch (error) {
    if (request !== latestRequest) return;
    byId("offline").textContent =
      `This page is stale: the service is not answering (${error.message}). ` +
      `This is how it stood at ${byId("clock").textContent}.`;
    byId("offline").hidden = false;
    document.title = "No answer · async-exec";
  }
  if (!document.hidden) refreshTimer = setTimeout(refresh, REFRESH_MS);
}

function focusOn(element) {
  if (!element.matches("a, button, input")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// `origin` is the section in which the visitor asked for this address.
async function showAddress(origin) {
  await refresh();
  const query = new URLSearchParams(location.search);
  for (const field of all("[type=search]")) field.value = query.get(field.name) ?? "";
  const cameFrom = history.state?.left && document.querySelector(`#live a[href="${CSS.escape(history.state.left)}"]`);
  if (cameFrom) {
    focusOn(cameFrom);
    return cameFrom.scrollIntoView({ block: "center" });
  }
  const target = byId(location.hash.slice(1)) ?? (origin?.isConnected ? origin : document.querySelector(".subject") ?? byId("live"));
  if (target !== origin || !origin.contains(document.activeElement)) focusOn(target);
  if (target.matches(".subject, #live")) scrollTo(0, 0);
  else if (target !== origin || target.getBoundingClientRect().top < 0) target.scrollIntoView();
}

function search(field) {
  const query = new URLSearchParams(byId("bad-address") ? "" : location.search);
  query.set(field.name, field.value);
  if (!field.value) query.delete(field.name);
  for (const name of field.dataset.paging.split(" ")) query.delete(name);
  history.replaceState(history.state, "", `?${query}`);
  refresh();
}

function follow(link) {
  clearTimeout(searchTimer);
  if (link.hasAttribute("data-back") && history.state?.canGoBack) return history.back();
  history.replaceState({ ...history.state, left: link.getAttribute("href") }, "");
  history.pushState({ canGoBack: true }, "", link.href);
  showAddress(link.closest("section"));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link);
});
for (const kind of ["pointermove", "pointerdown", "keydown"]) {
  document.addEventListener(kind, ({ target }) => (lastInput = { at: performance.now(), target }));
}
document.addEventListener("input", ({ target }) => {
  if (target.id === "select-all") for (const box of all("#task-list > :not(.gone) [type=checkbox]")) box.checked = target.checked;
  if (target.closest("#task-list")) untickSelectAll();
  if (target.type !== "search") return;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(search, 300, target);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", () => showAddress());
// A link from another site arrives without the cookie, which the page's own request then has.
refreshTimer = setTimeout(refresh, byId("sign-in") ? 0 : REFRESH_MS);

