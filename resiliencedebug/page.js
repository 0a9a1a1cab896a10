"use strict";

const refreshMillis = 2000;
const staleMillis = 3000; // a refresh that takes longer marks the page as out of date
const timeoutMillis = 10000;
const noticeMillis = 30000; // how long the result of a control is shown
const pointerMillis = 5000; // a pointer that has been still for longer is not aiming at anything

const [main, search, lost, refused, sort] = ["main", "#search input", "#lost", "#refused", "#sort"].map((s) => document.querySelector(s));
let timer;
let latest = 0; // counts refreshes, so that the answer to an earlier one is dropped
let shownAt = Date.now();
let pointer = { at: 0 };

// The address without any user and password, which fetch refuses.
function address(keep = []) {
  const query = new URLSearchParams([["q", search.value], ...keep.map((key) => ["keep", key])]);
  return location.origin + location.pathname + "?" + query;
}

// request returns the response and its text, and the page if that is what came.
// A proxy may answer in the handler's place, as with a login form and status 200.
async function request(url, options) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(timeoutMillis) });
  const text = await response.text();
  const parsed = new DOMParser().parseFromString(text, "text/html");
  return { response, text, page: response.ok && parsed.getElementById("verdict") ? parsed : null };
}

// Keeping the reader's place

// inUse returns the elements that the reader is working with or looking at, the
// likeliest first. It is empty for a page that is left alone at its top.
function inUse() {
  const pointed = Date.now() - pointer.at < pointerMillis && document.elementFromPoint(pointer.x, pointer.y);
  const read = scrollY > 0 && [...main.children].find((e) => e.getBoundingClientRect().bottom > innerHeight / 3);
  const scrolled = [...main.querySelectorAll(".scroll")].filter((e) => e.scrollTop > 0);
  return [document.activeElement, pointed, read, ...scrolled].filter((e) => e && e !== main && main.contains(e));
}

// steadily runs change, and then puts what the reader is using back where it was.
function steadily(change) {
  const tops = inUse()
    .flatMap((e) => [e, e.closest("[id]") ?? e])
    .map((e) => [e, e.getBoundingClientRect()])
    .filter(([, box]) => box.bottom > 0 && box.top < innerHeight);
  // A page that got shorter would pull the view up with it.
  document.body.style.minHeight = scrollY > 0 ? scrollY + innerHeight + "px" : "";
  main.style.paddingTop = "";
  change();
  const [anchor, was] = tops.find(([e]) => e.getClientRects().length > 0) ?? [];
  const shift = anchor ? Math.round(anchor.getBoundingClientRect().top - was.top) : 0;
  if (shift === 0) return;
  const target = scrollY + shift;
  if (target < 0) main.style.paddingTop = -target + "px";
  else document.body.style.minHeight = target + innerHeight + "px";
  scrollTo(scrollX, target);
}

// patch makes old look like fresh. It changes nodes in place, so that focus,
// scrolling and a half-filled form all stay as they are. While the page is in use,
// nothing folds and no card changes places.
function patch(old, fresh, used) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.nodeName === "OUTPUT") return; // the script fills it
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "style" || (name === "open" && (old.chosenByReader || (old.open && used.length > 0)))) continue;
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }

  const before = [...old.childNodes];
  const unmatched = Map.groupBy(before, (node) => node.id || node.nodeName);
  let after = [...fresh.childNodes].map((child) => {
    const match = unmatched.get(child.id || child.nodeName)?.shift();
    if (match) patch(match, child, used);
    return match ?? child;
  });
  for (const node of [...unmatched.values()].flat()) {
    if (node.matches?.("article, .key") && node.contains(document.activeElement)) {
      node.classList.add("gone");
      after.push(node);
    } else node.remove();
  }
  if (old === main ? used.length > 0 : used.some((e) => old.contains(e))) {
    const rows = before.filter((node) => node.parentNode && node.matches?.("article, .key, #triage a"));
    const queue = [...rows];
    const held = after.map((node) => (rows.includes(node) ? queue.shift() : node));
    if (held.some((node, i) => node !== after[i])) sort.hidden = false;
    after = held;
  }
  arrange(old, after);
}

// arrange gives parent these children. It moves an element only if that is out of
// order, since a move takes away its focus and scroll position.
function arrange(parent, children) {
  let next = parent.firstChild;
  for (const node of children) {
    const ahead = next && node.parentNode === parent && next.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (node === next || (ahead && node.nodeType === Node.ELEMENT_NODE)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Refreshing

function markStale(why) {
  const age = Math.round((Date.now() - shownAt) / 1000);
  document.title = "⚠ Out of date · Resilience";
  steadily(() => {
    lost.textContent = `This page is out of date: it is ${age < 120 ? age + "s" : Math.round(age / 60) + "m"} old. ${why} Still trying.`;
    lost.hidden = false;
  });
}

function show(page) {
  const used = inUse();
  shownAt = Date.now();
  document.title = page.title;
  steadily(() => {
    lost.hidden = sort.hidden = true;
    for (const part of ["#meta", "main"]) patch(document.querySelector(part), page.querySelector(part), used);
  });
}

async function refresh() {
  const mine = ++latest;
  clearTimeout(timer);
  timer = setTimeout(markStale, staleMillis, "The process is not answering.");
  const keep = [...main.querySelectorAll(".key[open]")].map((key) => key.dataset.key);
  const { response, page } = await request(address(keep)).catch(() => ({}));
  if (mine !== latest) return;
  refreshIn(refreshMillis);
  if (page) show(page);
  else if (!response) markStale("The process is not answering.");
  else if (response.ok) markStale("Something else answered, such as a login page: reload to see it.");
  else markStale(`The answer was status ${response.status}.`);
}

function refreshIn(millis) {
  clearTimeout(timer);
  timer = setTimeout(refresh, millis);
}

// Controls

// announce calls write with the text now, and with "" after a while to clear it.
function announce(element, text, write) {
  clearTimeout(element.timer);
  element.timer = setTimeout(() => steadily(() => write("")), noticeMillis);
  steadily(() => write(text));
}

function refuse(text) {
  announce(refused, text, (shown) => {
    refused.firstChild.textContent = shown;
    refused.hidden = !shown;
  });
}

async function control(form, button) {
  button.focus({ preventScroll: true }); // which keeps the card in place; Safari does not do it on a click
  const body = new URLSearchParams(new FormData(form, button));
  const timed = !["reset", "disable_chaos"].includes(button.value);
  const name = [form.closest("[data-name]").dataset.name, form.closest("[data-key]")?.dataset.key].filter(Boolean).join(", key ");
  const deed = [button.textContent, timed && "for " + body.get("for"), form.querySelector(".reach")?.textContent].filter(Boolean).join(" ");
  if (!confirm(`${name}: ${deed}?`)) return;

  const { response, text, page } = await request(address(), { method: "POST", body }).catch(() => ({}));
  const output = form.querySelector("output");
  announce(output, page ? `✓ Done: ${deed}.` : "", (shown) => (output.textContent = shown));
  if (page) refuse("");
  else if (!text?.startsWith("resiliencedebug: ")) refuse(`${name}: “${deed}” got no answer from the process, and may or may not have been done.`);
  else if (response.status === 404) refuse(`${name}: nothing was done, because that policy has been evicted or replaced.`);
  else refuse(`${name}: ${text.replace("resiliencedebug: ", "")}`);
  refresh();
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "search") refresh();
  else control(event.target, event.submitter);
});
for (const type of ["click", "change"]) {
  main.addEventListener(type, (event) => {
    for (let e = event.target.closest("details"); e; e = e.parentElement.closest("details")) e.chosenByReader = true;
  });
}
for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => (pointer = { at: Date.now(), x: event.clientX, y: event.clientY }));
}
refused.lastChild.addEventListener("click", () => refuse(""));
sort.addEventListener("click", () => {
  document.activeElement.blur();
  pointer = { at: 0 };
  for (const e of [document.scrollingElement, ...main.querySelectorAll(".scroll")]) e.scrollTop = 0;
  refresh();
});
search.addEventListener("input", () => {
  history.replaceState(null, "", "?" + new URLSearchParams({ q: search.value }));
  refreshIn(150);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refreshIn(refreshMillis);
