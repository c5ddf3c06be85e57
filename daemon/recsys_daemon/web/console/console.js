import { drawCharts } from "./charts.js";
import { drawMap } from "./map.js";
import { ask, count, find, html } from "./page.js";

const ROWS = 12;
const LISTED = { n: ROWS, titles: true };
const REASONS = { bought_before: "bought before", seen_before: "seen before", goes_with: "goes with", like: "like", trending: "trending" };

const name = (entry) => entry.title ?? entry.item;
const day = (timestamp) => new Date(timestamp).toISOString().slice(0, 10);
let status = null;
let customer = null;
let clicked = [];

function remark(entry) {
  if (entry.reason) {
    const text = `${REASONS[entry.reason.kind]} ${name(entry.reason) ?? ""}`.trim();
    return html("span", { class: `reason ${entry.reason.kind}`, title: text }, text);
  }
  return html("span", { class: "note" }, entry.type ? `${entry.type}, ${day(entry.timestamp)}` : "");
}

function rows(entries, emptyText = "Nothing yet") {
  const row = (entry) =>
    html("li", {}, html("button", { title: `${name(entry)} (${entry.item})`, onclick: () => click(entry) }, name(entry)), remark(entry));
  return entries.length ? entries.map(row) : [html("li", { class: "empty" }, emptyText)];
}

// Only the answer to the newest question about a list is shown, whichever comes back first.
async function fill(selector, answer) {
  const list = find(selector);
  list.newest = answer;
  const children = await answer.then((found) => rows(found.items), (error) => rows([], error.message));
  if (list.newest === answer) list.replaceChildren(...children);
}

function showCustomer(user = customer) {
  customer = user ?? status?.recent_users[0] ?? null;
  if (customer === null) return;
  find("#customer input").value = customer;
  find("#history-note").textContent = "";
  const history = ask("user", { user: customer, n: ROWS }).then((held) => {
    find("#history-note").textContent = `${count(held.events)} events held`;
    return { items: held.history };
  });
  fill("#history", history);
  fill("#recommended", ask("recommend", { user: customer, explain: true, ...LISTED }));
  fill("#discoveries", ask("recommend", { user: customer, exclude_seen: true, explain: true, ...LISTED }));
}

function click(entry) {
  clicked = [...clicked.filter((earlier) => earlier.item !== entry.item), entry].slice(-6);
  if (location.hash === "#visitor") showVisitor();
  else location.hash = "#visitor";
}

function showVisitor() {
  const q = find("#visitor input").value.trim();
  const last = clicked.at(-1);
  find("#shelf-title").textContent = q ? "Found" : "Trending";
  find("#clicked").replaceChildren(...clicked.map((entry) => html("span", {}, name(entry))));
  find("#similar-note").textContent = last ? `to ${name(last)}` : "";
  fill("#shelf", q ? ask("search", { q, n: ROWS }) : ask("trending", LISTED));
  fill("#for-visitor", ask("recommend", { recent: clicked.map((entry) => entry.item), exclude_seen: true, explain: true, ...LISTED }));
  fill("#similar", last ? ask("similar", { item: last.item, ...LISTED }) : Promise.reject(new Error("Click a product")));
}

function groupCard(title, group, members) {
  return [
    html("h2", {}, title, html("small", {}, `${count(group.size)} ${members}`)),
    html("div", { class: "chips" }, ...group.features.slice(0, 4).map((feature) => html("span", {}, feature.replace("=", ": ")))),
    html("ol", {}, ...rows(group.typical_items)),
  ];
}

async function showGroups(of, most, target, draw) {
  if (!target.childElementCount) target.textContent = "Grouping…";
  try {
    const members = (await ask("status"))[of];
    draw((await ask("segments", { of, k: Math.max(Math.min(most, Math.floor(members / 10)), 1) })).groups);
  } catch (error) {
    target.textContent = error.message;
  }
}

const VIEWS = {
  "#customer": showCustomer,
  "#visitor": showVisitor,
  "#products": () =>
    showGroups("items", 28, find("#group"), (groups) => {
      const nameOf = (group) => (group.typical_items.length ? name(group.typical_items[0]) : `Group ${group.id}`);
      drawMap(find("#map"), groups, nameOf, (group) => find("#group").replaceChildren(...groupCard(`Group ${group.id}`, group, "products")));
    }),
  "#segments": () =>
    showGroups("users", 8, find("#segment-cards"), (groups) => {
      const cards = groups.map((group) => html("div", { class: "card" }, ...groupCard(`Segment ${group.id}`, group, "customers")));
      find("#segment-cards").replaceChildren(...cards);
    }),
};

function showView() {
  const current = Object.hasOwn(VIEWS, location.hash) ? location.hash : "#customer";
  for (const view of Object.keys(VIEWS)) {
    find(view).hidden = view !== current;
    find(`nav a[href="${view}"]`).setAttribute("aria-current", view === current);
  }
  scrollTo(0, 0);
  VIEWS[current]();
}

async function poll() {
  try {
    status = await ask("status");
    const until = status.latest_event === null ? "" : ` · events up to ${day(status.latest_event)}`;
    find("#state").textContent = `${status.leader ? "Learning" : "Standing by"} · ${count(status.users)} users · ${count(status.items)} items${until}`;
    drawCharts(status);
    // Not while the pointer is on them, or one could never be clicked.
    if (!find("#recent-users").matches(":hover")) {
      const chips = status.recent_users.map((user) => html("button", { type: "button", onclick: () => showCustomer(user) }, user));
      find("#recent-users").replaceChildren(...chips);
    }
    if (customer === null && !find("#customer input").value) showCustomer();
  } catch (error) {
    find("#state").textContent = error instanceof TypeError ? "The daemon does not answer" : error.message;
  }
  setTimeout(poll, 1000);
}

function onSubmit(selector, act) {
  find(selector).onsubmit = (event) => {
    event.preventDefault();
    act(event.target.querySelector("input").value);
  };
}

onSubmit("#customer form", showCustomer);
onSubmit("#visitor form", showVisitor);
onSubmit("#token", (token) => {
  sessionStorage.setItem("token", token);
  location.reload();
});
find("#forget").onclick = () => {
  clicked = [];
  showVisitor();
};
addEventListener("hashchange", showView);
showView();
poll();
