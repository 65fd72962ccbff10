// The alarm card, the alarm list and the notice of new alarms.

const LISTED_TERM_COUNT = 5;

/** Apply the alarm's severity, which selects the colour, to `node`. */
function setSeverity(node, alarm) {
  node.dataset.severity = alarm.severity;
  return node;
}

function describeOnset(alarm) {
  const time = alarm.since_time === null ? "" : ` (${formatDateTime(alarm.since_time)})`;
  const delay = formatQuantity(alarm.document - alarm.since, "document");
  const onset = `document ${formatCount(alarm.since)}${time}`;
  return `It began near ${onset} and was detected ${delay} later.`;
}

/** Render the measurement behind an alarm that has no term evidence. */
function renderShares({ share_before: before, share_after: after, summary, title }) {
  const measurement = createElement("p", `${summary.slice(title.length + 2)}.`);
  const shares = renderStatistics("dl.statistics.shares", {
    "Share before": [formatPercent(before), renderBar(before, "span.bar.before")],
    "Share after": [formatPercent(after), renderBar(after, "span.bar.after")],
  });
  return createElement("div", measurement, shares);
}

function renderAlarm(drift, alarm, stepper) {
  const name = `Alarm ${formatCount(alarm.number)} of ${formatCount(drift.n_alarms)}`;
  const link = Object.assign(createElement("a.overline", name), { href: `#alarm=${alarm.number}` });
  const heading = createElement(
    "div.heading",
    link,
    createElement("span.severity", alarm.severity),
    createElement("p", formatDateTime(alarm.time)),
    stepper,
  );
  const evidence =
    alarm.evidence.length && createElement("div.scrolling", renderEvidenceTable(alarm.evidence));
  return [
    heading,
    createElement("h2.headline", alarm.title),
    createElement("p.description", describeOnset(alarm)),
    alarm.share_after !== null && renderShares(alarm),
    evidence,
  ].map((node) => node && setSeverity(node, alarm));
}

function renderMessageCard(overline, title, description) {
  return [
    createElement("div.heading", createElement("b.overline", overline)),
    createElement("h2.headline", title),
    createElement("p.description", description),
  ];
}

function renderNoAlarmCard({ documents, false_alarm_rate: rate }) {
  const renderCard = (...texts) => renderMessageCard("No alarms", ...texts);
  const hint = "When the stream changes, the classes and terms responsible appear here.";
  if (!rate)
    return renderCard("Drift is not monitored", "This selector runs without a drift monitor.");
  if (!documents) return renderCard("Waiting for the first document", hint);
  return renderCard(
    `No change found in ${formatQuantity(documents, "document")}`,
    `${hint} Expect at most one false alarm in ${formatQuantity(1 / rate, "document")}.`,
  );
}

function renderMissingAlarmCard({ alarms }, number) {
  const [first, last] = [alarms[0], alarms.at(-1)].map((each) => formatCount(each?.number));
  const description = alarms.length
    ? `The stored alarms are ${first} to ${last}.`
    : "No alarm is stored.";
  return renderMessageCard("Not found", `Alarm ${formatCount(number)} is not stored`, description);
}

/** Render `alarm`. If it is undefined, `number` is the alarm that was requested, if any. */
function renderAlarmCard(drift, alarm, number) {
  if (number === undefined) return renderNoAlarmCard(drift);
  if (!alarm) return renderMissingAlarmCard(drift, number);
  const numbers = drift.alarms.map((each) => each.number);
  const stepper =
    numbers.length > 1 && renderStepper("alarm", numbers, numbers.indexOf(number), "alarm");
  return renderAlarm(drift, alarm, stepper);
}

const renderAllAlarms = (drift) =>
  drift.alarms.map((alarm) => createElement("section", renderAlarm(drift, alarm)));

/** Render a button that selects `alarm`. Each group has one tab stop; arrow keys move within it. */
function renderAlarmButton(selector, { alarms }, alarm, selectedAlarm, ...children) {
  const node = createButton(`${selector}.alarm-button`, "alarm", alarm.number, ...children);
  const tabStop = alarms.includes(selectedAlarm) ? selectedAlarm : alarms.at(-1);
  node.ariaPressed = alarm === selectedAlarm;
  node.tabIndex = alarm === tabStop ? 0 : -1;
  return setSeverity(node, alarm);
}

function renderAlarmList(drift, selectedAlarm) {
  if (drift.alarms.every((alarm) => alarm === selectedAlarm)) return [];
  return drift.alarms.toReversed().map((alarm) => {
    const isCritical = alarm.severity === "critical";
    const terms = isCritical ? [] : renderValues(alarm.terms.slice(0, LISTED_TERM_COUNT));
    const position =
      alarm.time === null ? `document ${formatCount(alarm.document)}` : formatDate(alarm.time);
    const cells = [
      createElement("b", String(alarm.number)),
      createElement("span", terms.length ? terms : alarm.title),
      isCritical && createElement("small.severity", alarm.severity),
      createElement("small", position),
    ];
    return createElement("li", renderAlarmButton("button", drift, alarm, selectedAlarm, ...cells));
  });
}

/** Announce the alarms after `seenNumber`, with a button for the latest critical one, if any. */
function renderNewAlarmNotice({ alarms }, seenNumber) {
  const unseen = alarms.filter((each) => each.number > seenNumber);
  const alarm = unseen.findLast((each) => each.severity === "critical") ?? unseen.at(-1);
  if (!alarm) return [];
  const prefix = createElement("b", `${formatQuantity(unseen.length, "new alarm")}: `);
  return setSeverity(createButton("button", "alarm", alarm.number, prefix, alarm.title), alarm);
}
