// Selection state, event handlers and top-level rendering.

const EMPTY_DRIFT_REPORT = { documents: 0, n_alarms: 0, alarms: [], history: [], rising: [] };
const KEY_OFFSETS = {
  ArrowLeft: -1,
  ArrowUp: -1,
  ArrowRight: 1,
  ArrowDown: 1,
  PageUp: -10,
  PageDown: 10,
  Home: -Infinity,
  End: Infinity,
};

// The state that is not in the URL.
const state = {
  data: null,
  // The first alarm that was displayed. It stays open until the URL selects another.
  defaultAlarmNumber: undefined,
  // The open alarm, kept in case the monitor drops it from its bounded list.
  openAlarm: undefined,
  // Alarms with a higher number are announced as new.
  seenAlarmNumber: undefined,
  highlightedTerm: null,
  classLimit: INITIAL_CLASS_LIMIT,
  isPrinting: false,
};

const getDriftReport = () => state.data.drift ?? EMPTY_DRIFT_REPORT;

const ACTIONS = {
  alarm(number, options) {
    setParameters({ alarm: number, moment: null, class: null }, options);
    drawCards();
    revealAlarmRow();
  },
  moment(documentIndex, options) {
    setParameters({ moment: documentIndex, class: null }, options);
    drawCards();
  },
  class(name) {
    setParameters({ class: name });
    revealClass();
  },
  explain(term) {
    setParameters({ term: JSON.stringify(term), search: null });
    drawExplanation(state.data.counts);
  },
  search(query) {
    setParameters({ search: query, term: null });
    if (state.data) drawExplanation(state.data.counts);
  },
  skip: (id) => getElement(id).focus(),
};

/** Return the history entry that the URL selects: by `moment`, else by `alarm`, else the latest. */
function getSelectedEntry({ history }, alarm) {
  const moment = getIntegerParameter("moment");
  if (moment !== null) return history.find((each) => each.document >= moment) ?? history.at(-1);
  if (!alarm || getIntegerParameter("alarm") === null) return history.at(-1);
  // The first vocabulary version after the alarm shows its effect.
  const version = history.findLast((each) => each.document <= alarm.document)?.version;
  const next = history.find((each) => each.document > alarm.document && each.version !== version);
  return next ?? history.at(-1);
}

function drawDrift() {
  const drift = getDriftReport();
  state.defaultAlarmNumber ??= drift.alarms.at(-1)?.number;
  const number = getIntegerParameter("alarm") ?? state.defaultAlarmNumber;
  const alarm = [...drift.alarms, state.openAlarm].find((each) => each?.number === number);
  state.openAlarm = alarm;
  state.seenAlarmNumber = Math.max(state.seenAlarmNumber ?? drift.n_alarms, alarm?.number ?? 0);
  const entry = getSelectedEntry(drift, alarm);

  document.body.classList.toggle("unranked", !drift.history.length);
  updateChildren(getElement("new-alarms"), renderNewAlarmNotice(drift, state.seenAlarmNumber));
  updateChildren(getElement("alarm"), renderAlarmCard(drift, alarm, number));
  updateChildren(getElement("alarm-list"), renderAlarmList(drift, alarm));
  updateChildren(getElement("printed-alarms"), state.isPrinting && renderAllAlarms(drift));
  updateChildren(getElement("rising"), renderRisingTable(drift));
  updateChildren(getElement("changes"), renderChangesCard(drift, entry));
  const measure = MEASURES[getElement("measure").selectedIndex];
  drawTimeline(drift, measure, alarm, entry, state.data.counts.horizon_changes);
  drawRanks(drift, entry);
  // uPlot defers its first draw to a microtask, so this runs after it.
  if (state.highlightedTerm) queueMicrotask(highlightTerm);
}

function drawCounts() {
  const { counts } = state.data;
  const limit = state.isPrinting ? Infinity : state.classLimit;
  updateChildren(getElement("rankings"), renderRankingTables(counts));
  drawForgetting(counts);
  drawClasses(counts, limit, getParameters().get("class"));
}

function drawCards() {
  if (!state.data) return;
  drawCounts();
  drawDrift();
}

function revealAlarmRow() {
  const list = getElement("alarm-list");
  const row = list.querySelector("[aria-pressed=true]");
  if (!row) return;
  const lowest = row.offsetTop + row.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), row.offsetTop);
}

function revealClass() {
  getElement("class-filter").value = "";
  drawCounts();
  const card = document.querySelector("#classes .selected");
  card?.scrollIntoView({ block: "nearest" });
  card?.querySelector("button")?.focus({ preventScroll: true });
}

/** Restore the whole selection from the URL. */
function applyLocation() {
  if (!state.data) return;
  drawDrift();
  revealAlarmRow();
  revealClass();
  drawExplanation(state.data.counts);
}

function handleData(data) {
  drawStatus(data);
  if (data.status.state !== "disconnected") drawMetrics(data.status);
  // Replacing a pressed button would drop its click event. The next poll renders instead.
  if (data.counts === state.data?.counts || document.querySelector("main :active")) return;
  const draw = state.data ? drawCards : applyLocation;
  state.data = data;
  draw();
}

/** Highlight every occurrence of the hovered or focused term. */
function highlightTerm() {
  for (const term of document.querySelectorAll(".term")) {
    term.classList.toggle("highlighted", term.dataset.value === state.highlightedTerm);
  }
  highlightRank(state.highlightedTerm);
}

/** Move the timeline's slider, or the selection within a group of alarm buttons. */
function handleKey(event) {
  const { target, key } = event;
  if (!(key in KEY_OFFSETS) || event.altKey || event.ctrlKey || event.metaKey) return;
  const getNeighbour = (items, index) =>
    items[Math.min(Math.max(index + KEY_OFFSETS[key], 0), items.length - 1)];
  // `replace` keeps a repeating key from filling the browser's history.
  if (target.role === "slider") {
    const moments = getDriftReport().history.map((entry) => entry.document);
    const index = moments.indexOf(Number(target.ariaValueNow));
    ACTIONS.moment(getNeighbour(moments, index), { replace: true });
  } else if (target.matches(".alarm-button")) {
    const group = target.closest("#alarm-list, .markers");
    const buttons = [...group.querySelectorAll(".alarm-button")];
    const { value } = getNeighbour(buttons, buttons.indexOf(target)).dataset;
    ACTIONS.alarm(Number(value), { replace: true });
    group.querySelector("[aria-pressed=true]").focus();
  } else return;
  event.preventDefault();
}

/** Canvases do not follow print styles, so the cards are redrawn for the printed layout. */
function setPrinting(isPrinting) {
  state.isPrinting = isPrinting;
  document.documentElement.classList.toggle("printing", isPrinting);
  drawCards();
}

for (const type of ["pointerover", "focusin"]) {
  document.addEventListener(type, ({ target }) => {
    const term = target.closest(".term")?.dataset.value ?? null;
    if (term === state.highlightedTerm) return;
    state.highlightedTerm = term;
    highlightTerm();
  });
}
document.addEventListener("click", ({ target }) => {
  const { action, value } = target.closest("[data-action]")?.dataset ?? {};
  if (action) ACTIONS[action](JSON.parse(value));
});
document.addEventListener("keydown", handleKey);
window.addEventListener("hashchange", applyLocation);
window.addEventListener("beforeprint", () => setPrinting(true));
window.addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCards);
getElement("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const query = getElement("query").value.trim();
  if (query) ACTIONS.search(query);
});
getElement("explanation").addEventListener("close", ({ target }) => {
  // The event is asynchronous, so the dialog may have been reopened since.
  if (!target.open) setParameters({ search: null, term: null }, { replace: true });
});
getElement("class-filter").addEventListener("input", drawCounts);
getElement("more-classes").addEventListener("click", () => {
  const displayedCount = state.classLimit;
  state.classLimit *= 4;
  drawCounts();
  getElement("classes").children[displayedCount]?.querySelector("button").focus();
});
getElement("measure").append(...MEASURES.map(({ name }) => createElement("option", name)));
getElement("measure").addEventListener("change", drawCards);
source.subscribe(handleData);
