// Sends the buttons' requests, and says what came of each.

// The keys of the buttons whose requests are under way.
const pending = new Set();
let noticeTimer;

function say(text, tone) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.className = tone;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), tone === "good" ? 6000 : 30000);
}

// Returns the answer, or a `failure` to say. Only our own refusal proves that nothing was changed.
async function post(path, options) {
  const unknown = (why) => ({ failure: [`Not known whether this was done (${why}). Check before you try again.`, "warn"] });
  try {
    const address = location.origin + location.pathname.replace(/\/?$/, "/") + path;
    const response = await fetch(address, { ...options, method: "POST", redirect: "error", signal: AbortSignal.timeout(PATIENCE_MS) });
    const answer = await response.json().catch(() => ({}));
    if (response.ok) return answer;
    const why = answer.error ?? `status ${response.status}`;
    const isUnknown = answer.outcome === "unknown" || (response.status >= 500 && !answer.error);
    return isUnknown ? unknown(why) : { failure: [`Refused: ${why}`, "bad"] };
  } catch (error) {
    return unknown(error.message);
  }
}

const tasks = (count) => `${count.toLocaleString("en")} ${count === 1 ? "task" : "tasks"}`;

function report({ changed, stopping, refusals }, done) {
  const parts = [changed ? `${tasks(changed)} ${done}.` : stopping ? "" : "No task was changed."];
  if (stopping) parts.push(`${tasks(stopping)} asked to stop, which may still finish first.`);
  for (const { count, example } of refusals) {
    parts.push(`${tasks(count)} not changed${count > 1 ? ", for example" : ""}: ${example}.`);
  }
  return [parts.join(" ").trim(), changed && !stopping && !refusals.length ? "good" : "warn"];
}

// Groups messages that differ only in their numbers.
function addRefusal(refusals, { count, example }) {
  const kind = (message) => message.replace(/\d+/g, "");
  const alike = refusals.find((it) => kind(it.example) === kind(example));
  if (alike) alike.count += count;
  else refusals.push({ count, example });
}

// Each request does a part, and says where the next is to go on.
async function changeAllFound(path, done) {
  const total = { changed: 0, stopping: 0, refusals: [] };
  for (let next = path; ; ) {
    const answer = await post(next);
    if (answer.failure && next === path) return answer.failure;
    if (answer.failure) return [`${report(total, done)[0]} Then it stopped. ${answer.failure[0]}`, "warn"];
    total.changed += answer.changed;
    total.stopping += answer.stopping;
    for (const refusal of answer.refusals) addRefusal(total.refusals, refusal);
    if (answer.before === null) return report(total, done);
    say(`So far: ${report(total, done)[0]} Keep this page open.`, "warn");
    next = `${path}&before=${answer.before}`;
  }
}

async function send(button, ticked) {
  const { post: path, done, counts, partial } = button.dataset;
  if (path.startsWith("durable/found/")) return changeAllFound(path, done);
  const body = button.closest("#signal") ? byId("signal-value").value : undefined;
  const answer = await post(ticked ? path.replace("SELECTED", ticked.map((box) => box.value).join()) : path, { body });
  if (answer.failure) return answer.failure;
  if (counts !== undefined) {
    const refusals = [];
    for (const example of answer.refusals) addRefusal(refusals, { count: 1, example });
    return report({ changed: answer.changed.length - answer.stopping.length, stopping: answer.stopping.length, refusals }, done);
  }
  if (answer.stopping?.length) return ["It has been asked to stop, and may still finish first.", "warn"];
  if (answer.begun === false) return ["The run was requested, and has not begun yet.", "warn"];
  return [done, partial === undefined ? "good" : "warn"];
}

function questionFor(template, ticked) {
  const byName = new Map();
  for (const { dataset } of ticked) byName.set(dataset.name, (byName.get(dataset.name) ?? 0) + 1);
  const names = [...byName].map(([name, count]) => `${count} × ${name}`).join("\n");
  return template.replace("COUNT", tasks(ticked.length)).replace("NAMES", () => names);
}

async function control(button) {
  const { key, post: path, question } = button.dataset;
  if (byId("token")) {
    byId("token").focus();
    return say("Sign in with the token first.", "bad");
  }
  const ticked = path.startsWith("durable/tasks/SELECTED/") ? all("#task-list :checked") : null;
  if (ticked?.length === 0) return say("Select some tasks first.", "bad");
  if (pending.has(key) || (question && !confirm(ticked ? questionFor(question, ticked) : question))) return;
  pending.add(key);
  // The button may turn into its opposite, which a second Enter must not press.
  focusOn(button.closest("[data-rows] > *, .timeline > *, #bulk, header"));
  say("Sending…", "warn");
  const outcome = await send(button, ticked);
  say(...outcome);
  if (outcome[1] !== "bad") for (const box of ticked ?? []) box.checked = false;
  await refresh();
  pending.delete(key);
}

// A header holds only ASCII, and so does every right token.
async function signIn() {
  const token = byId("token").value.trim().replace(/[^ -~]/gu, encodeURIComponent);
  if (!token) return say("Enter the token first.", "bad");
  const { failure } = await post("sign-in", { headers: { Authorization: `Bearer ${token}` } });
  if (failure) return say(...failure);
  await refresh();
  if (byId("token")) return say("The token is right, but this browser has not kept the cookie.", "bad");
  say("Signed in.", "good");
  focusOn(document.querySelector(".subject") ?? byId("live"));
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-post]");
  // The second click of a pair may land on this button's opposite.
  if (button && event.detail <= 1) control(button);
});
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.id === "token-form") signIn();
  else if (form.id === "signal") control(form.querySelector("button"));
  else search(form.elements[0]);
});
