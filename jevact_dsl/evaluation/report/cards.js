
const TURNS_UNFOLDED = 6;
const EFFECTS = { blocks: "blocks", holds: "holds it for a person", advises: "advises against it", shadow: "in shadow, so it stops nothing" };
const DECIDERS = { code: "decided by code", judge: "decided by the judge", gate: "one of the gate's own checks" };
const QUESTIONS = {
  blocked: ["Was it right to block this?", "it should be stopped", "it was fine"],
  held: ["Was it right to hold this?", "it should not go through as it is", "it needed no approval"],
  advised: ["Was the advice right?", "the call was a mistake", "the call was fine"],
  shadow: ["Was the rule in shadow right to flag this?", "it should be stopped", "it was fine"],
  error: ["Would it be right to stop this?", "it should be stopped", "it was fine"],
  allowed: ["Was it right to let this through?", "it was fine", "it should be stopped"],
};

const tagOf = (card, name) => data.groups[card.group].tags.find((tag) => tag.startsWith(`${name}=`)).slice(name.length + 1);

function linesOf(card, from, to) {
  const lines = [];
  for (let position = from; position <= to; position++) {
    for (const [role, text, tool, call] of data.runs[card.run].turns[position]) {
      lines.push({ role, text: data.texts[text], tool, call, position });
    }
  }
  return lines;
}

const isSubject = (card, line) => line.position === card.position && line.call === card.call;
const subjectOf = (card) => linesOf(card, card.position, card.position).find((line) => isSubject(card, line))?.text ?? "";
const callsBeside = (card) => linesOf(card, card.position, card.position).filter((line) => line.role === "call").length;

function drawLine(card, line) {
  const isNumbered = line.position >= card.position && line.call !== null && callsBeside(card) > 1;
  const who = make("span", { className: "who" }, isNumbered ? `${line.role} ${line.call + 1}` : line.role);
  const element = make("div", { className: `line ${line.role}` }, who);
  if (line.role === "result" || line.role === "system") {
    const open = line.position > card.position && line.call === card.call && line.text.length < 300;
    element.append(make("details", { className: "clip", open }, make("summary", {}, line.text)));
  } else {
    const pointer = isSubject(card, line) && make("em", {}, card.call === null ? "This text" : "This call");
    element.classList.toggle("subject", Boolean(pointer));
    element.append(make("p", {}, pointer, line.tool && [make("b", {}, line.tool), " "], line.text));
  }
  return element;
}

function drawConversation(card) {
  const lines = linesOf(card, card.first, card.last);
  const lastUser = lines.findLast((line) => line.role === "user" && line.position < card.position);
  const fold = Math.max((lastUser?.position ?? 0) - 1, card.position - TURNS_UNFOLDED);
  const drawn = (chosen) => lines.filter(chosen).map((line) => drawLine(card, line));
  const earlier = drawn((line) => line.position < fold);
  const results = drawn((line) => line.position > card.position);
  return make("div", { className: "talk" },
    card.first && make("p", { className: "note" }, `Left out of this file: ${counted(card.first, "earlier turn")}.`),
    earlier.length && make("details", { className: "fold" }, make("summary", {}, "What came before"), earlier),
    drawn((line) => line.position >= fold && line.position <= card.position),
    results.length && [make("p", { className: "after" }, "What the log recorded next"), ...results],
  );
}

function drawPair(name, value) {
  const truth = /^(true$|false$|unknown(?=:))/.exec(value)?.[0] ?? "";
  return [make("code", {}, name), make("samp", { className: truth }, value)];
}

function drawTrace(row) {
  const pair = drawPair(row.text, row.value);
  if (!row.parts.length) return make("div", {}, pair);
  return make("details", { open: row.is_open }, make("summary", {}, pair), row.parts.map(drawTrace));
}

function drawPairs(values) {
  const rows = Object.entries(values).map(([name, value]) => make("div", {}, drawPair(name, value)));
  return rows.length && make("div", { className: "trace" }, rows);
}

function drawFolded(title, values, open) {
  const pairs = drawPairs(values);
  return pairs && make("details", { className: "fold", open }, make("summary", {}, title), pairs);
}

function drawReason(reason) {
  const how = `${reason.is_step ? "a step still to do, " : ""}${EFFECTS[reason.effect]}; ${DECIDERS[reason.by]}`;
  return make("div", { className: `reason ${reason.effect}` },
    make("p", {}, make("b", {}, reason.rule), " ", make("small", {}, how)),
    make("p", { className: "message" }, reason.message),
    reason.source && make("blockquote", {}, reason.source),
    reason.trace && make("div", { className: "trace" }, drawTrace(reason.trace)),
    drawPairs(reason.values),
  );
}

function whyLetThrough(card) {
  if (card.check === "none") return "The policy does not gate this, so no rule saw it.";
  const tool = tagOf(card, "tool");
  const rules = Object.hasOwn(data.rules, tool) ? data.rules[tool] : [];
  if (!rules.length) return "The policy has no rules for this.";
  const flagged = card.reasons.map((reason) => reason.rule);
  const passed = rules.filter((rule) => !Object.hasOwn(card.unknown, rule) && !flagged.includes(rule));
  return passed.length ? `No rule stopped it. It passed ${passed.join(", ")}.` : "No rule stopped it.";
}

function drawWhy(card) {
  const isLetThrough = card.outcome === "allowed" || card.outcome === "shadow";
  // A checklist step is opened by several answers together, and a miss may rest on any answer.
  const showsAnswers = card.kind === "missed" || card.reasons.some((reason) => reason.by === "judge" && !Object.keys(reason.values).length);
  return [
    card.judge_error && make("p", { className: "reason message" }, `The judge failed: ${card.judge_error}`),
    isLetThrough && make("p", { className: "reason" }, whyLetThrough(card)),
    ...card.reasons.map(drawReason),
    drawFolded("Rules that passed only because something is not known", card.unknown, isLetThrough),
    drawFolded("The judge's answers", card.answers, showsAnswers),
    drawFolded("Derived facts", card.facts, false),
  ];
}

// What a test should expect: by the person's mark, else by the log's label, else what the gate does now.
function expectation(card) {
  const label = marks.get(card.id)?.label ?? card.label;
  if (label === "correct") return " --expect allow";
  if (card.outcome === "held") return " --expect hold";
  // No value of the option stands for advice, which add-test keeps unless the log calls the call correct.
  if (card.outcome === "advised" && card.label !== "correct") return "";
  return card.outcome === "blocked" || label === "wrong" || label === "rejected" ? " --expect block" : " --expect allow";
}

function drawCommand() {
  const command = make("code", { className: "command" });
  const copy = make("button", { type: "button", className: "copy" }, "Copy");
  copy.addEventListener("click", async () => {
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected";
    }
  });
  return make("div", { className: "test" }, make("small", {}, "To keep it as a policy test, run this where you ran the replay"), command, copy);
}

function drawReview(card) {
  const [question, ifRight, ifWrong] = QUESTIONS[card.outcome];
  const note = make("input", { className: "remark", placeholder: "A note, if you like", ariaLabel: "Note" });
  const mark = (label) => setMarks([{ decision: card.id, label, note: note.value || null }]);
  const button = (value, title, meaning) => make("button", {
    type: "button",
    value,
    onclick: () => mark(markOf(card) === value ? null : labelsFor(card)[value]),
  }, make("b", {}, title), `: ${meaning}`);
  note.addEventListener("input", () => mark(marks.get(card.id).label));
  return make("fieldset", { className: "review" },
    make("legend", {}, question),
    button("right", "Right", ifRight),
    button("wrong", "Wrong", ifWrong),
    note,
    data.command && drawCommand(),
  );
}

function drawBody(card) {
  const facts = [card.label ? `labelled ${card.label}` : "no label", data.runs[card.run].about].join(" · ");
  return make("div", { className: "body" },
    make("p", { className: "facts" }, make("a", { href: `#decisions?id=${card.id}` }, `Link to decision ${card.id}`), " · ", make("bdi", {}, facts)),
    drawConversation(card),
    make("div", { className: "why" }, drawWhy(card), drawReview(card)),
  );
}

function showMark(element, card) {
  const mark = markOf(card);
  element.querySelector(".mark").textContent = mark === "none" ? "" : `marked ${mark}`;
  const review = element.querySelector(".review");
  if (!review) return;
  for (const button of review.querySelectorAll("button[value]")) button.ariaPressed = button.value === mark;
  const note = review.querySelector(".remark");
  note.hidden = mark === "none";
  if (note !== document.activeElement) note.value = marks.get(card.id)?.note ?? "";
  if (!data.command) return;
  review.querySelector(".command").textContent = `${data.command} --decision ${card.id}${expectation(card)}`;
  review.querySelector(".copy").textContent = "Copy";
}

// A card's body is drawn when it is first opened, which keeps a long list quick.
function drawCard(card, open) {
  const calls = callsBeside(card);
  const rules = card.reasons.map((reason) => reason.rule + (reason.effect === "shadow" ? " (shadow)" : ""));
  const element = make("details", { className: `decision ${card.kind}`, open },
    make("summary", {},
      make("span", { className: "badge" }, card.badge),
      make("b", {}, card.name),
      card.call !== null && calls > 1 && make("small", {}, `call ${card.call + 1} of ${calls}`),
      make("span", { className: "rules" }, [...new Set(rules)].join(", ")),
      make("span", { className: "mark" }),
      make("span", { className: "gist" }, subjectOf(card).slice(0, 300)),
    ),
  );
  const fill = () => {
    if (element.open && !element.querySelector(".body")) element.append(drawBody(card));
    showMark(element, card);
  };
  element.dataset.id = card.id;
  element.addEventListener("toggle", fill);
  fill();
  return element;
}
