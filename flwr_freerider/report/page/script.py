"""The page's one script: it finds clients and shows their records. It writes only text nodes."""

SCRIPT = """
"use strict";
const MOST_MATCHES = 12;
const byId = id => document.getElementById(id);
const {words, scores, clients} = JSON.parse(byId("records").textContent);
const title = document.title;
let opener = null;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const badge = standing => standing ? make("b", "badge " + standing, standing) : "";
const fixed = number => Number(number).toFixed(2).replace(/^-(0.00)$/, "$1");

function matches() {
  const query = byId("query").value.trim().toLowerCase();
  const keys = client => [client.name.toLowerCase(), client.id];
  const isExact = client => keys(client).includes(query);
  const found = clients.filter(client => query && keys(client).some(key => key.includes(query)));
  return found.sort((a, b) => isExact(b) - isExact(a));
}

function search() {
  const found = matches();
  byId("matches").replaceChildren(...found.slice(0, MOST_MATCHES).map(client => {
    const link = make("a", "", make("bdi", "", client.name));
    link.href = "#client-" + client.id;
    return make("li", "", link, " ", badge(client.standing));
  }));
  const shown = found.length > MOST_MATCHES ? `, of which the first ${MOST_MATCHES} are shown` : "";
  byId("found").textContent = byId("query").value.trim() ? `${found.length} found${shown}` : "";
}

function line([first, last, fate, standing, reason, excuse, work, error, ...figures]) {
  const measured = figures.flatMap((value, at) => value === null ? [] : `${scores[at]} ${value}`);
  const excused = words[excuse] ? [" ", make("b", "excuse", "Excuse: " + words[excuse])] : [];
  return make("tr", "",
    make("th", "", first === last ? `Round ${last}` : `Rounds ${first}–${last}`),
    make("td", "", words[fate]),
    make("td", "", badge(words[standing])),
    make("td", "", work === null ? "" : fixed(work) + (error === null ? "" : " ± " + fixed(error))),
    make("td", "", words[reason], ...excused, make("small", "", measured.join(", "))));
}

function fill(client) {
  byId("record-name").textContent = client.name;
  byId("record-id").textContent = client.id;
  const work = client.work ? " Work score " + client.work : "";
  byId("record-standing").replaceChildren(badge(client.standing), work);
  byId("record-reason").textContent = words[client.reason];
  byId("record-share").textContent = client.share && "Share of the contribution: " + client.share;
  byId("record-part").textContent = words[client.part];
  byId("record-pardons").replaceChildren(...client.pardons.map(at => make("p", "", words[at])));
  byId("record-lines").replaceChildren(...client.lines.map(line));
  for (const meaning of byId("record-meanings").children) {
    meaning.hidden = meaning.dataset.standing !== client.standing;
  }
  byId("record-merged").hidden = client.lines.every(([first, last]) => first === last);
  byId("record-cut").hidden = !client.cut;
}

function route() {
  const client = clients.find(one => location.hash === "#client-" + one.id);
  const wasOpen = !byId("record").hidden;
  byId("overview").hidden = Boolean(client);
  byId("record").hidden = !client;
  document.title = client ? "Record of " + client.name : title;
  if (client) {
    fill(client);
    byId("record-name").focus();
    scrollTo(0, 0);
  } else if (wasOpen) {
    opener?.focus();
  }
}

byId("overview").addEventListener("focusin", event => { opener = event.target; });
byId("overview").addEventListener("click", event => {
  const link = event.target.closest(".grid td")?.parentElement.querySelector("a");
  link?.focus();
  link?.click();
});
byId("query").addEventListener("input", search);
byId("query").addEventListener("keydown", event => {
  if (event.key === "Enter") byId("matches").querySelector("a")?.click();
});
byId("print").addEventListener("click", () => print());
addEventListener("hashchange", route);
byId("finder").hidden = false;
route();
"""
