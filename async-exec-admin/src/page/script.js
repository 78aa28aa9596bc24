// Refreshes the page in place and sends its buttons' requests. The token stays in its field: it is
// never stored and never put in a URL.

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
// The keys of the buttons whose requests are under way.
const pending = new Set();
let latestRequest = 0;
let refreshTimer;
let noticeTimer;
let searchTimer;

function untickSelectAll() {
  if (all("#task-list [type=checkbox]:not(:checked)").length) byId("select-all").checked = false;
}

// A header holds only ASCII, and so does every right token.
function authorization() {
  const token = byId("token")?.value.trim().replace(/[^ -~]/g, encodeURIComponent);
  return token ? { Authorization: `Bearer ${token}` } : {};
}

async function refresh() {
  clearTimeout(refreshTimer);
  const request = ++latestRequest;
  try {
    // Without any `user:password@` of the address, which `fetch` refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { headers: authorization(), signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    if (!page.querySelector("#job-list, #sign-in")) {
      throw new Error(response.ok ? "another page answered; sign in again" : `status ${response.status}`);
    }
    for (const part of all("[data-live]")) morph(part, page.getElementById(part.id));
    untickSelectAll();
    if (response.ok) byId("bad-address")?.remove();
    document.title = page.title;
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

function say(text, tone) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.className = tone;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), tone === "good" ? 3000 : 15000);
}

// Returns what to say, and in which tone. Only our own answer proves that nothing was changed.
async function send(path, done) {
  const unknown = (why) => [`Not known whether this was done (${why}). Check before you try again.`, "warn"];
  try {
    const response = await fetch(location.origin + location.pathname.replace(/\/?$/, "/") + path, {
      method: "POST",
      headers: authorization(),
      redirect: "error",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const answer = await response.json().catch(() => ({}));
    if (answer.refusals?.length) return [`${done}, except: ${answer.refusals.join("; ")}`, "warn"];
    if (response.ok) return [answer.count === undefined ? done : `${answer.count} ${done}`, "good"];
    const why = answer.error ?? `status ${response.status}`;
    const isUnknown = answer.outcome === "unknown" || (response.status >= 500 && !answer.error);
    return isUnknown ? unknown(why) : [`Refused: ${why}`, "bad"];
  } catch (error) {
    return unknown(error.message);
  }
}

async function control(button) {
  const { key, post, done, confirm: needsConfirming } = button.dataset;
  const field = byId("token");
  const token = field?.value.trim();
  if (field && !token) {
    field.focus();
    return say("Enter the token first.", "bad");
  }
  const isBulk = post.startsWith("durable/tasks/SELECTED/");
  const selected = isBulk ? all("#task-list :checked").map((box) => box.value) : [];
  if (isBulk && !selected.length) return say("Select some tasks first.", "bad");
  const question = `${button.ariaLabel}${isBulk ? ` (${selected.length})` : ""}?`;
  if (pending.has(key) || (needsConfirming !== undefined && !confirm(question))) return;
  pending.add(key);
  say(`${button.ariaLabel}…`, "warn");
  say(...(await send(isBulk ? post.replace("SELECTED", selected.join()) : post, done)));
  if (isBulk) for (const box of all("#durable :checked")) box.checked = false;
  await refresh();
  pending.delete(key);
}

function showAddress() {
  const query = new URLSearchParams(location.search);
  for (const field of all("[type=search]")) field.value = query.get(field.name) ?? "";
  return refresh();
}

function search(field) {
  const query = new URLSearchParams(byId("bad-address") ? "" : location.search);
  query.set(field.name, field.value);
  query.delete(field.dataset.paging);
  history.replaceState(null, "", `?${query}`);
  refresh();
}

async function follow(link) {
  const section = link.closest("section");
  history.pushState(null, "", link.href);
  await showAddress();
  const target = byId(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
  (target ?? (section?.getBoundingClientRect().top < 0 ? section : null))?.scrollIntoView();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-post]");
  // The second click of a pair may land on the next row's button, or on this one's opposite.
  if (button) return event.detail > 1 || control(button);
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link);
});
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});
document.addEventListener("input", ({ target }) => {
  if (target.id === "select-all") for (const box of all("#task-list [type=checkbox]")) box.checked = target.checked;
  if (target.closest("#task-list")) untickSelectAll();
  if (target.type !== "search" && target.id !== "token") return;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(target.id === "token" ? refresh : search, 200, target);
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  search(event.target.elements[0]);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", showAddress);
refreshTimer = setTimeout(refresh, REFRESH_MS);
