// The drift timeline and the rank chart. The x axis is the document index, because event times are
// optional.

const getComplement = (share) => (share === null ? null : 1 - share);
// An entry with the same vocabulary version as its predecessor has no change value.
const createChangeGetter = (key) => (entry, previous) =>
  entry.version === previous?.version ? null : getComplement(entry[key]);
const MEASURES = [
  {
    name: "Change in the ranking",
    format: formatPercent,
    getValue: createChangeGetter("rank_biased_overlap"),
  },
  {
    name: "Selected terms replaced",
    format: formatPercent,
    getValue: createChangeGetter("overlap"),
  },
  {
    name: "Documents with no selected term",
    format: formatPercent,
    getValue: (entry) => getComplement(entry.coverage),
  },
  { name: "Documents remembered", format: formatCompact, getValue: (entry) => entry.memory },
];
// Below this spacing, only the selected alarm's marker shows its number.
const MIN_MARKER_SPACING_PX = 60;
const COLOURED_LINE_COUNT = 6;
const GREY_LINE_COUNT = 3;
// A history entry stores the top 30 terms. Any other term is drawn at this rank.
const UNRANKED = 50;
const RANK_TICKS = [1, 3, 10, UNRANKED];

const getAxisMaximum = (documents) => Math.max(documents, 100);
const getCssVariable = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const createAxis = (options) => ({
  stroke: getCssVariable("--muted"),
  font: `12px ${getCssVariable("--font")}`,
  grid: { stroke: getCssVariable("--line"), width: 1 },
  ticks: { show: false },
  ...options,
});

/** A uPlot chart that tracks its container's width. A click selects the nearest history entry. */
class Chart {
  constructor(id, height) {
    this.container = getElement(id);
    this.height = height;
    // uPlot sizes itself in a microtask, which would shift a scroll position that is set before.
    this.container.style.height = `${height}px`;
    // These elements are reused across redraws, so that they keep the keyboard focus.
    this.markers = createElement("div.markers");
    this.tooltip = createElement("div.tooltip");
    new ResizeObserver(() => this.plot?.setSize(this.getSize())).observe(this.container);
  }

  getSize() {
    return { width: this.container.clientWidth, height: this.height };
  }

  /** `lines` are uPlot series with their `values`, one for each entry of the history. */
  draw(drift, lines, { top, y, yAxis, describeEntry }) {
    const { history, documents } = drift;
    const times = getKnownTimes(drift);
    const border = { show: true, stroke: getCssVariable("--faint"), width: 1 };
    const xAxis = { ...getDocumentAxis(times), border, grid: { show: false } };
    const options = {
      ...this.getSize(),
      padding: [top, times.size ? 40 : 16, 0, history.length ? 0 : 40],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: { x: { time: false, range: [0, getAxisMaximum(documents)] }, y },
      axes: [createAxis(xAxis), createAxis({ size: 48, ...yAxis })],
      series: [{}, ...lines.map(({ values, ...line }) => line)],
      hooks: { setCursor: [({ cursor }) => this.showTooltip(cursor, history, describeEntry)] },
    };
    const data = [history.map((entry) => entry.document), ...lines.map((line) => line.values)];
    const [previousPlot, focused] = [this.plot, document.activeElement];
    const plot = (this.plot = new uPlot(options, data, this.container));
    plot.over.append(this.markers, this.tooltip);
    plot.over.addEventListener("click", ({ target }) => {
      const entry = history[plot.cursor.idx];
      if (entry && !target.closest("button")) ACTIONS.moment(entry.document);
    });
    if (previousPlot?.cursor.left >= 0) queueMicrotask(() => plot.setCursor(previousPlot.cursor));
    previousPlot?.destroy();
    if (this.markers.contains(focused)) focused.focus({ preventScroll: true });
  }

  showTooltip({ idx, left }, history, describeEntry) {
    const entry = left >= 0 && history[idx];
    updateChildren(
      this.tooltip,
      entry && [
        createElement("b", `Document ${formatCount(entry.document)}`),
        createElement("div", formatDateTime(entry.time)),
        describeEntry(idx),
      ],
    );
    this.tooltip.classList.toggle("left", left > this.plot.over.clientWidth / 2);
    this.tooltip.style.left = `${left}px`;
  }

  /** Position each element at its document index. */
  setMarkers(documents, positionedNodes) {
    for (const [node, x] of positionedNodes)
      node.style.left = `${(100 * x) / getAxisMaximum(documents)}%`;
    updateChildren(
      this.markers,
      positionedNodes.map(([node]) => node),
    );
  }
}

const timelineChart = new Chart("timeline", 190);
const rankChart = new Chart("ranks", 200);

function drawTimeline(drift, measure, selectedAlarm, selectedEntry, horizonChanges) {
  const { getValue, format, name } = measure;
  const values = drift.history.map((entry, index) => getValue(entry, drift.history[index - 1]));
  const line = {
    stroke: getCssVariable("--accent"),
    fill: getCssVariable("--accent-fill"),
    width: 1.5,
  };
  timelineChart.draw(drift, [{ ...line, values, spanGaps: true }], {
    top: 30,
    y: { range: (_, low, high) => [0, high * 1.1 || 1] },
    yAxis: { show: values.length > 0, values: (_, ys) => ys.map(format) },
    describeEntry: (index) =>
      values[index] !== null && createElement("div", `${name}: ${format(values[index])}`),
  });
  const markers = drift.alarms.map((alarm) => {
    const marker = renderAlarmButton(
      "button.alarm-marker",
      drift,
      alarm,
      selectedAlarm,
      String(alarm.number),
    );
    marker.ariaLabel = marker.title = `Alarm ${alarm.number}. ${alarm.summary} (${alarm.severity})`;
    return [marker, alarm.document];
  });
  timelineChart.markers.classList.toggle(
    "dense",
    markers.length * MIN_MARKER_SPACING_PX > timelineChart.getSize().width,
  );
  timelineChart.setMarkers(drift.documents, [
    ...renderHorizonMarkers(drift, horizonChanges),
    ...markers,
    ...renderMomentSlider(drift, selectedEntry),
  ]);
}

const renderMomentMarker = (selectedEntry) =>
  selectedEntry ? [[createElement("span.moment"), selectedEntry.document]] : [];

/** Render the moment marker as a slider over the history entries, for keyboard access. */
function renderMomentSlider({ history }, entry) {
  if (!entry) return [];
  const slider = Object.assign(createElement("span.moment"), {
    role: "slider",
    tabIndex: 0,
    ariaLabel: "Moment on the timeline",
    ariaValueMin: history[0].document,
    ariaValueMax: history.at(-1).document,
    ariaValueNow: entry.document,
    ariaValueText: `Document ${formatCount(entry.document)} ${formatDateTime(entry.time)}`.trim(),
  });
  return [[slider, entry.document]];
}

/** Return the top terms of `selectedEntry`, then others by summed reciprocal rank. */
function getTopTermKeys(history, selectedEntry) {
  const currentKeys =
    selectedEntry?.leading.slice(0, COLOURED_LINE_COUNT).map((term) => JSON.stringify(term)) ?? [];
  const points = new Map();
  for (const { leading } of history) {
    leading.slice(0, COLOURED_LINE_COUNT).forEach((term, index) => {
      const key = JSON.stringify(term);
      if (!currentKeys.includes(key)) points.set(key, (points.get(key) ?? 0) + 1 / (index + 1));
    });
  }
  const otherKeys = [...points.keys()].sort((a, b) => points.get(b) - points.get(a));
  return [...currentKeys, ...otherKeys.slice(0, GREY_LINE_COUNT)];
}

/** Colour index by term key. It is stable while the term stays among the top terms. */
let colours = new Map();

function assignColours(keys) {
  colours = new Map([...colours].filter(([key]) => keys.includes(key)));
  const unusedColours = [...Array(COLOURED_LINE_COUNT).keys()].filter(
    (n) => ![...colours.values()].includes(n),
  );
  for (const key of keys) if (!colours.has(key)) colours.set(key, unusedColours.shift());
}

function drawRanks(drift, selectedEntry) {
  const keys = getTopTermKeys(drift.history, selectedEntry);
  assignColours(keys.slice(0, COLOURED_LINE_COUNT));
  const getColour = (key) =>
    getCssVariable(colours.has(key) ? `--line-${colours.get(key)}` : "--faint");
  const rankings = drift.history.map((entry) => entry.leading.map((term) => JSON.stringify(term)));
  const lines = keys.map((key) => ({
    key,
    stroke: getColour(key),
    width: colours.has(key) ? 2 : 1.25,
    points: { show: rankings.length < 2 },
    values: rankings.map((ranking) => ranking.indexOf(key) + 1 || UNRANKED),
  }));
  rankChart.draw(drift, lines.reverse(), {
    top: 10,
    y: { distr: 3, dir: -1, range: () => [0.9, UNRANKED * 1.05] },
    yAxis: {
      splits: () => RANK_TICKS,
      filter: (_, ticks) => ticks,
      values: () => RANK_TICKS.map((rank) => (rank === UNRANKED ? "> 30" : rank)),
    },
    describeEntry: (index) =>
      createElement(
        "ol",
        drift.history[index].leading
          .slice(0, 5)
          .map((term) => createElement("li", renderValue(term))),
      ),
  });
  rankChart.setMarkers(drift.documents, renderMomentMarker(selectedEntry));
  const legend = keys.map((key) => {
    const swatch = createElement("span.swatch");
    swatch.style.background = getColour(key);
    const item = renderTermButton(JSON.parse(key));
    item.prepend(swatch);
    return createElement("li", item);
  });
  updateChildren(getElement("leading"), legend);
  const note =
    selectedEntry && `In colour: the leaders at document ${formatCount(selectedEntry.document)}`;
  updateChildren(
    getElement("leading-note"),
    note ?? "Drawn once labelled documents have made a vocabulary",
  );
}

/** Dim all lines except that of `key`. If `key` has no line, dim none. */
function highlightRank(key) {
  const lines = rankChart.plot?.series.slice(1) ?? [];
  const isDrawn = lines.some((line) => line.key === key);
  for (const line of lines) line.alpha = !isDrawn || line.key === key ? 1 : 0.12;
  rankChart.plot?.redraw(false);
}
