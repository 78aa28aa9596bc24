// Refreshes the page in place and sends its buttons' requests. The token stays in its field: it is
// never stored and never put in a URL.
"use strict";

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;
const byId = (id) => document.getElementById(id);
let latestRequest = 0;
let refreshTimer;
let noticeTimer;
let searchTimer;
let pointerIsDown = false;

function keyOf(element) {
  // Pause and Resume replace each other, and should hand over the focus.
  return element.dataset.key ?? element.dataset.post?.replace(/resume$/, "pause");
}

// Swaps a part for its new rendering, keeping what is open, scrolled and focused.
function swap(old, fresh) {
  const keyed = (root) => [...root.querySelectorAll("[data-key], [data-post]")];
  const successors = new Map(keyed(fresh).map((element) => [keyOf(element), element]));
  const kept = keyed(old).map((element) => ({
    successor: successors.get(keyOf(element)),
    open: element.open,
    scrollTop: element.scrollTop,
    focused: element.contains(document.activeElement),
  }));
  old.replaceChildren(...fresh.childNodes);
  for (const { successor, open } of kept) {
    if (successor && open) successor.open = true;
  }
  for (const { successor, scrollTop, focused } of kept.reverse()) {
    if (!successor) continue;
    if (scrollTop) successor.scrollTop = scrollTop;
    if (focused) (successor.querySelector(":scope > summary") ?? successor).focus({ preventScroll: true });
  }
}

// A swap would swallow a click that has begun, or the text that someone is copying.
function isInUse(part) {
  const selection = getSelection();
  return pointerIsDown || (!selection.isCollapsed && selection.containsNode(part, true));
}

async function refresh({ asked = false } = {}) {
  clearTimeout(refreshTimer);
  const request = ++latestRequest;
  try {
    // Without any `user:password@` of the address, which `fetch` refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error(`status ${response.status}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    if (!page.getElementById("job-list")) throw new Error("another page answered; sign in again");
    for (const part of document.querySelectorAll("[data-live]")) {
      if (asked || !isInUse(part)) swap(part, page.getElementById(part.id));
    }
    document.title = page.title;
    byId("offline").hidden = true;
  } catch (error) {
    if (request !== latestRequest) return;
    byId("offline").textContent =
      `The service is not answering (${error.message}). This is how it stood at ${byId("clock").textContent}.`;
    byId("offline").hidden = false;
    document.title = "No answer · async-exec";
  }
  if (!document.hidden) refreshTimer = setTimeout(refresh, REFRESH_MS);
}

function say(text, isError) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.className = isError ? "bad" : "good";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), isError ? 8000 : 3000);
}

async function control({ post, done }) {
  const field = byId("token");
  const token = field?.value.trim();
  if (field && !token) {
    field.focus();
    return say("Enter the token first.", true);
  }
  try {
    const response = await fetch(location.origin + location.pathname.replace(/\/?$/, "/") + post, {
      method: "POST",
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      redirect: "error",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (!response.ok) {
      const problem = await response.json().catch(() => ({}));
      return say(`Refused: ${problem.error ?? `status ${response.status}`}`, true);
    }
    say(done, false);
    refresh({ asked: true });
  } catch (error) {
    say(`The request failed: ${error.message}`, true);
  }
}

function showSearch() {
  byId("search").value = new URLSearchParams(location.search).get("q") ?? "";
  return refresh({ asked: true });
}

function search() {
  const query = new URLSearchParams(location.search);
  query.set("q", byId("search").value);
  query.delete("page");
  history.replaceState(null, "", `?${query}`);
  refresh({ asked: true });
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button[data-post]");
  if (button) return control(button.dataset);
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  await showSearch();
  if (link.hash || byId("jobs").getBoundingClientRect().top < 0) byId("jobs").scrollIntoView();
});
byId("search").addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(search, 200);
});
byId("search").form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
});
document.addEventListener("pointerdown", (event) => (pointerIsDown = event.button === 0));
for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(type, () => (pointerIsDown = false));
}
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", showSearch);
refreshTimer = setTimeout(refresh, REFRESH_MS);
