
// A mark says whether the agent's call was correct or wrong, which stays true when the policy changes.
// The marks made here lie over those that the replay was given, and one with a null label takes such a mark back.
const marks = new Map();
const storagePrefix = `jevact mark ${JSON.stringify([location.pathname, data.policy])} `;
const givenIds = new Set(data.marks.marks.map((mark) => mark.decision));
const listedIds = new Set(data.cards.map((card) => card.id));

// Each mark has a key of its own, so that two tabs cannot overwrite each other's work.
function storedKeys() {
  try {
    return Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix));
  } catch {
    return [];
  }
}

function apply(mark) {
  if (mark.label) marks.set(mark.decision, mark);
  else marks.delete(mark.decision);
}

function readMarks() {
  marks.clear();
  data.marks.marks.forEach(apply);
  for (const key of storedKeys()) apply(JSON.parse(localStorage.getItem(key)));
}

function setMarks(changed) {
  changed.forEach(apply);
  try {
    for (const mark of changed) {
      if (mark.label || givenIds.has(mark.decision)) localStorage.setItem(storagePrefix + mark.decision, JSON.stringify(mark));
      else localStorage.removeItem(storagePrefix + mark.decision);
    }
  } catch {
    notify("This browser does not keep the marks. Save them before you leave the page.");
  }
  showMarks();
}

// The label that makes the gate's decision right, and the one that makes it wrong.
function labelsFor(card) {
  return card.outcome === "allowed" ? { right: "correct", wrong: "wrong" } : { right: "wrong", wrong: "correct" };
}

function markOf(card) {
  if (!marks.has(card.id)) return "none";
  return marks.get(card.id).label === labelsFor(card).right ? "right" : "wrong";
}

function showMarks() {
  const elsewhere = [...marks.keys()].filter((id) => !listedIds.has(id)).length;
  byId("marked").textContent = counted(marks.size, "mark") + (elsewhere ? ` (${figure(elsewhere)} not in this file)` : "");
  byId("save").disabled = !marks.size;
  drawn.forEach((card, element) => showMark(element, card));
}

function saveMarks() {
  const text = JSON.stringify({ version: data.marks.version, marks: [...marks.values()] }, null, 2) + "\n";
  const address = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  make("a", { href: address, download: "marks.json" }).click();
  notify("Give the file to replay or tune as ", make("code", {}, "--marks marks.json"), ". The next report's figures then count your marks as labels.");
}

function marksIn(text) {
  const file = JSON.parse(text);
  if (!Array.isArray(file?.marks)) throw new Error("it is not a file of marks");
  if (file.version !== data.marks.version) throw new Error(`its version is not ${data.marks.version}`);
  return file.marks.map((mark, place) => {
    const note = mark?.note ?? null;
    const isSound = typeof mark?.decision === "string" && ["correct", "wrong"].includes(mark.label);
    if (!isSound || (note !== null && typeof note !== "string")) throw new Error(`mark ${place + 1} is malformed`);
    return { decision: mark.decision, label: mark.label, note };
  });
}

async function loadMarks() {
  const [file] = byId("file").files;
  if (!file) return;
  try {
    const loaded = marksIn(await file.text());
    notify(`Loaded ${counted(loaded.length, "mark")} from ${file.name}.`);
    setMarks(loaded);
    showList();
  } catch (error) {
    notify(`No marks were loaded from ${file.name}: ${error.message}.`);
  }
  byId("file").value = "";
}

function clearMarks() {
  if (!confirm("Clear the marks that were made or loaded on this page? Files that you saved are kept.")) return;
  for (const key of storedKeys()) localStorage.removeItem(key);
  notify();
  readMarks();
  showMarks();
  showList();
}

byId("save").addEventListener("click", saveMarks);
byId("load").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", loadMarks);
byId("clear").addEventListener("click", clearMarks);
addEventListener("storage", () => {
  readMarks();
  showMarks();
});
