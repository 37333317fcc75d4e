
// The address is the only record of the filters, so a reload, Back and Forward all show what it says.
const PREFIX = "#decisions?";
const PAGE = 50;
const NOT_TAGS = ["id", "search", "within", "mark"];
const CHIPS = { id: "decision", alone: "stopped only by", unknown: "value unknown to", unasked: "no answer for" };

const form = byId("filters");
const drawn = new Map();
let matching = [];
let shownFor = null;
let isTyping = false;

const filters = () => new URLSearchParams(location.hash.startsWith(PREFIX) ? location.hash.slice(PREFIX.length) : "");

function ownText(card) {
  const reasons = card.reasons.flatMap((reason) => [reason.rule, reason.message]);
  card.words ??= [card.id, card.name, subjectOf(card), card.label, data.runs[card.run].about, ...reasons].join("\n").toLowerCase();
  return card.words;
}

// Texts are shared among cards, so each is searched once.
function searcher(search, inConversation) {
  const words = search.trim().toLowerCase();
  if (!words) return () => true;
  const hits = inConversation && new Set(data.texts.filter((text) => text.toLowerCase().includes(words)));
  return (card) => ownText(card).includes(words)
    || (inConversation && linesOf(card, card.first, card.position - 1).some((line) => hits.has(line.text)));
}

// The cards that match, and how many decisions with the same tags this file has no room for.
function find(wanted) {
  const tags = [...wanted].filter(([name, value]) => value && !NOT_TAGS.includes(name)).map((pair) => pair.join("="));
  const fits = data.groups.map((group) => tags.every((tag) => group.tags.includes(tag)));
  const tagged = data.cards.filter((card) => fits[card.group]);
  const total = data.groups.reduce((sum, group, number) => (fits[number] ? sum + group.count : sum), 0);
  const [id, mark, search] = [wanted.get("id"), wanted.get("mark"), wanted.get("search") ?? ""];
  const hasWords = searcher(search, wanted.has("within"));
  const cards = tagged.filter((card) => (!id || card.id === id) && (!mark || markOf(card) === mark) && hasWords(card));
  return { cards, leftOut: id && cards.length ? 0 : total - tagged.length, isNarrowed: Boolean(id || mark || search.trim()) };
}

function linkTo(wanted, changes, ...children) {
  const next = new URLSearchParams(wanted);
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return make("a", { href: PREFIX + next, className: "chip" }, children);
}

// A filter that no control can show gets a chip, so that nothing narrows the list unseen.
function showFilters(wanted) {
  for (const control of form.elements) {
    const value = wanted.get(control.name) ?? "";
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.value !== value) control.value = value;
  }
  const unseen = [...wanted].filter(([name, value]) => form.elements.namedItem(name)?.value !== value);
  const chips = unseen.map(([name, value]) => linkTo(wanted, { [name]: "" }, `${Object.hasOwn(CHIPS, name) ? CHIPS[name] : name} ${value} ×`));
  byId("chips").replaceChildren(...chips, String(wanted) ? linkTo("", {}, "Show all") : "");
}

function countText({ cards, leftOut, isNarrowed }) {
  if (!leftOut) return counted(cards.length, "decision");
  if (isNarrowed) return `${counted(cards.length, "decision")}; ${figure(leftOut)} left out of this file were not searched`;
  return `${counted(cards.length + leftOut, "decision")}; ${figure(leftOut)} of them left out of this file`;
}

function drawMore() {
  const next = matching.slice(drawn.size, drawn.size + PAGE).map((card) => [drawCard(card, matching.length === 1), card]);
  for (const [element, card] of next) drawn.set(element, card);
  byId("list").append(...next.map(([element]) => element));
  const rest = matching.length - drawn.size;
  Object.assign(byId("more"), { hidden: !rest, textContent: `Show more (${figure(rest)} to go)` });
  return next[0]?.[0];
}

function showList() {
  const wanted = filters();
  shownFor = String(wanted);
  const found = find(wanted);
  showFilters(wanted);
  byId("shown").textContent = countText(found);
  if (!found.cards.length && wanted.get("search") && !wanted.has("within")) {
    const wider = find(new URLSearchParams([...wanted, ["within", "conversation"]])).cards.length;
    if (wider) byId("chips").prepend(linkTo(wanted, { within: "conversation" }, `${figure(wider)} with it in the conversation`));
  }
  matching = found.cards;
  drawn.clear();
  byId("list").replaceChildren();
  drawMore();
}

// Cards that are open stay so unless the filters have changed.
function followAddress() {
  if (String(filters()) !== shownFor) showList();
}

function go(address, { replace = false } = {}) {
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"]("visited", "", address);
  followAddress();
}

function moveToList() {
  byId("decisions").scrollIntoView();
  byId("decisions").querySelector("h2").focus({ preventScroll: true });
}

// A word that is being typed makes one step in the history, and not one for each letter.
form.addEventListener("input", ({ target }) => {
  const value = target.type === "checkbox" && !target.checked ? "" : target.value;
  const isSearch = target.name === "search";
  go(linkTo(filters(), { [target.name]: value, id: "" }).hash || PREFIX, { replace: isSearch && isTyping });
  isTyping = isSearch;
});
form.addEventListener("focusout", () => { isTyping = false; });
form.addEventListener("submit", (event) => event.preventDefault());

document.addEventListener("click", (event) => {
  const link = event.target.closest(`a[href^="${PREFIX}"]`);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.hash);
  moveToList();
});

// After Back or Forward the browser returns to where the reader was. An address that was pasted in has no such place.
addEventListener("popstate", () => {
  isTyping = false;
  followAddress();
  if (!history.state && location.hash.startsWith(PREFIX)) moveToList();
});

byId("more").addEventListener("click", () => drawMore().querySelector("summary").focus());

readMarks();
showMarks();
showList();
if (location.hash.startsWith(PREFIX)) moveToList();
