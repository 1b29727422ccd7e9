const LIVE_REFRESH_MS = 5000;

const results = () => document.querySelector("#results");
const checkboxes = (suffix = "") => [...document.querySelectorAll(`[name=ids]${suffix}`)];

// A listener on the document also serves the elements that `showResults` brings in later.
function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest(selector);
    if (element) handle(element, event);
  });
}

// The origin is written out because fetch refuses a page address that holds a password.
const request = (path, options) => fetch(location.origin + path, options);

// Going back must show the current state, and not the page as the browser remembers it.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("popstate", () => location.reload());

// Replaces the results with those for the current address. Focus and scrolling stay as they are.
let loading;
async function showResults(mayReplace = () => true) {
  loading?.abort();
  loading = new AbortController();
  const response = await request(location.pathname + location.search, { signal: loading.signal });
  if (!response.ok || response.redirected) throw new Error("The address has no results.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!mayReplace()) return;
  results().replaceWith(page.querySelector("#results"));
  // A campaign may have brought new choices, such as its backend.
  for (const select of document.querySelectorAll(".filters select:not(:focus)")) {
    select.replaceWith(page.querySelector(`.filters [name=${select.name}]`));
  }
}

// The results update themselves, since a campaign may be running or may start, unless
// the user is working in them.
const isIdle = () =>
  !results().querySelector(":focus-visible, details[open]") &&
  !checkboxes(":checked").length && getSelection().type !== "Range";
async function followCampaign() {
  if (results() && !document.hidden && isIdle()) {
    await showResults(isIdle).catch(() => {}); // The server may be back for the next attempt.
  }
  setTimeout(followCampaign, LIVE_REFRESH_MS);
}
setTimeout(followCampaign, LIVE_REFRESH_MS);

// Filters that are not set stay out of the address.
on("formdata", ".filters", (_, { formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

on("change", ".filters select", ({ form, name }) => {
  const query = new URLSearchParams(new FormData(form)).toString();
  // Stepping through one dropdown with the arrow keys makes a single entry in the history.
  const method = history.state === name ? "replaceState" : "pushState";
  history[method](name, "", location.pathname + (query && `?${query}`));
  showResults().catch((error) => error.name === "AbortError" || location.reload());
});

on("change", ".bulk [type=checkbox]", (changed) => {
  const all = document.querySelector("[data-select-all]");
  if (changed === all) for (const box of checkboxes()) box.checked = all.checked;
  const count = checkboxes(":checked").length;
  all.checked = count === checkboxes().length;
  all.indeterminate = count > 0 && !all.checked;
  document.querySelector("[data-selected]").textContent = `${count} selected`;
});

// The keys of the list. Each does nothing while the user is typing.
function move(step) {
  const boxes = checkboxes();
  const at = boxes.findIndex((box) => box.closest("tr").contains(document.activeElement));
  boxes[Math.max(0, Math.min(at + step, boxes.length - 1))]?.focus();
}
const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("[name=ids]")?.click(),
  a: () => document.querySelector("[data-select-all]")?.click(),
  m: () => document.querySelector(".actions [name=duplicate_of]")?.focus(),
  "/": () => document.querySelector("[type=search]")?.focus(),
};
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !results() || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});

on("click", "[data-copy]", async (button) => {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Browsers offer the clipboard only to HTTPS and loopback.
  await navigator.clipboard?.writeText(code.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
});

// Returns the API's reply, or throws its explanation.
async function callApi(path, options) {
  const response = await request(`/api/v1/failures${path}`, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const reply = await response.json().catch(() => null); // A proxy answers in HTML.
  if (response.ok && reply) return reply;
  const error = new Error(reply?.detail ?? `The server did not answer properly (status ${response.status}). Try again.`);
  throw Object.assign(error, { status: response.status });
}

// Only what was edited is sent, so that a colleague's change to another field stays.
function editedFields(form, submitter) {
  const isEdited = (field) =>
    field.matches("button") ? field === submitter
    : field.matches("select") ? !field.selectedOptions[0].defaultSelected
    : field.value !== field.defaultValue;
  return [...form.querySelectorAll("[name]:not([type=checkbox])")].filter(isEdited);
}

// What a field held when the user last saw the stored failure.
const seen = (field) =>
  field.dataset.seen ?? (field.matches("select") ? field.querySelector("[selected]").value : field.defaultValue);

function asJson(fields, text) {
  const value = (name, given) => (name === "duplicate_of" ? Number(given.replace("#", "")) : given) || null;
  return Object.fromEntries(fields.map((field) => [field.name, value(field.name, text(field).trim())]));
}

// What was typed into the triage form outlives the reload that follows another form's change.
const DRAFT = `draft of ${location.pathname}`;
function keepDraft(form) {
  const fields = editedFields(form).map((field) => [field.name, field.value, seen(field)]);
  sessionStorage.setItem(DRAFT, JSON.stringify(fields));
}
for (const [name, value, before] of JSON.parse(sessionStorage.getItem(DRAFT)) ?? []) {
  const field = document.querySelector(`.triage [name=${name}]`);
  if (field && name !== "duplicate_of" && name !== "status") field.dataset.seen = before;
  if (field) field.value = value;
}
sessionStorage.removeItem(DRAFT);

async function confirmMerge(id, sources) {
  let target = await callApi(`/${id}`);
  while (target.duplicate_of) target = await callApi(`/${target.duplicate_of}`);
  const others = new Set(sources.map((source) => source.dataset.backend));
  others.delete(target.backend);
  const warning = others.size
    ? `\n\nThis merges across backends: from ${[...others].join(", ")} into ${target.backend}.`
    : "";
  return confirm(`Merge into failure ${target.id} on ${target.backend}?\n\n${target.title}${warning}`);
}

on("submit", "[data-patch]", async (form, event) => {
  event.preventDefault();
  const fields = editedFields(form, event.submitter);
  const change = asJson(fields, (field) => field.value);
  const selected = checkboxes(":checked");
  if (form.matches(".bulk")) change.ids = selected.map((box) => Number(box.value));
  if (change.ids?.length === 0) return;
  if (!form.dataset.isWarned) {
    const isFirstMerge = change.duplicate_of && !checkboxes(":checked[data-merged]").length;
    change.expected = !change.ids ? asJson(fields, seen) : isFirstMerge ? { duplicate_of: null } : {};
  }
  try {
    if (change.duplicate_of && !(await confirmMerge(change.duplicate_of, change.ids ? selected : [form]))) return;
    await callApi(form.dataset.patch, {
      method: "PATCH",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(change),
    });
    for (const other of document.querySelectorAll(".triage")) if (other !== form) keepDraft(other);
    location.reload();
  } catch (error) {
    const advice = error.status === 409 ? " Do it again to replace that." : "";
    form.dataset.isWarned = advice && "true";
    form.querySelector("[role=alert]").textContent = `Not saved. ${error.message}${advice}`;
  }
});
