"""The page's one script: it finds, shows and saves clients' records. It writes only text nodes."""

SCRIPT = """
"use strict";
const MOST_MATCHES = 12;
const byId = id => document.getElementById(id);
const {words, scores, clients} = JSON.parse(byId("records").textContent);
const title = document.title;
let opener = null, fileName = "";

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const badge = (tone, label = tone) => tone ? make("b", "badge " + tone, label) : "";
const badgeOf = client => badge(...client.badge.map(at => words[at]));
const fixed = number => Number(number).toFixed(2).replace(/^-(0.00)$/, "$1");

// Letters whose accent Unicode does not split off
const PLAIN = {ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", "\\u0131": "i"};
const folded = text => text.normalize("NFKD").toLowerCase()
  .replace(/[\\p{M}\\p{P}\\s]/gu, "").replace(/./gu, letter => PLAIN[letter] ?? letter);

// An exact name comes first, then a name with exactly that number, and a part of a node id last.
function matches() {
  const query = folded(byId("query").value), id = query.replace(/^node(?=\\d)/, "");
  const number = text => text.replace(/^0+(?=\\d)/, "");
  const ways = [
    client => client.folded === query || client.id === id,
    client => client.name.match(/\\d+/g)?.map(number).includes(number(id)),
    client => [client.standing, client.badge[1]].some(at => folded(words[at]) === query),
    client => client.folded.includes(query),
    client => client.id.includes(id),
  ];
  clients.forEach(client => client.folded ??= folded(client.name));
  return query ? [...new Set(ways.flatMap(way => clients.filter(way)))] : [];
}

function search() {
  const found = matches();
  byId("matches").replaceChildren(...found.slice(0, MOST_MATCHES).map(client => {
    const link = make("a", "", make("bdi", "", client.name));
    link.href = "#client-" + client.id;
    return make("li", "", link, " ", badgeOf(client));
  }));
  const shown = found.length > MOST_MATCHES ? `, of which the first ${MOST_MATCHES} are shown` : "";
  byId("found").textContent = byId("query").value.trim() ? `${found.length} found${shown}` : "";
}

function line([first, last, fate, standing, reason, excuse, work, error, ...figures]) {
  const measured = figures.flatMap((value, at) => value === null ? [] : `${scores[at]} ${value}`);
  const score = fixed(work) + (error === null ? "" : " ± " + fixed(error));
  const excused = words[excuse] ? [" ", make("b", "excuse", "Excuse: " + words[excuse])] : [];
  return make("tr", "",
    make("th", "", first === last ? `Round ${last}` : `Rounds ${first}–${last}`),
    make("td", "", words[fate]),
    make("td", "", badge(words[standing])),
    make("td", "", ...work === null ? [] : [make("span", "unit", "work score "), score]),
    make("td", "", words[reason], ...excused, make("small", "", measured.join(", "))));
}

function fill(client) {
  fileName = client.file;
  byId("record-name").textContent = client.name;
  byId("record-id").textContent = client.id;
  byId("record").className = words[client.badge[0]];
  byId("record-standing").replaceChildren(badgeOf(client));
  client.facts.forEach((at, place) => byId("record-facts").children[place].textContent = words[at]);
  byId("record-lines").replaceChildren(...client.lines.map(line));
  byId("record-merged").hidden = client.lines.every(([first, last]) => first === last);
  byId("record-cut").hidden = !client.cut;
}

// The copy is made of the head and the record, so nothing of the overview or its data is in it.
function save() {
  const record = byId("record").cloneNode(true);
  record.querySelector("nav").remove();
  const page = make("html", "", document.head.cloneNode(true), make("body", "", record));
  page.lang = "en";
  const file = new Blob(["<!doctype html>", page.outerHTML], {type: "text/html"});
  const link = make("a");
  link.href = URL.createObjectURL(file);
  link.download = `record-${fileName}.html`;
  link.click();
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
byId("save").addEventListener("click", save);
byId("print").addEventListener("click", () => print());
addEventListener("hashchange", route);
byId("finder").hidden = false;
route();
"""
